"""Connected objects of a label image, measured window by window and joined exactly.

An object is a set of pixels of one label that touch by sides or corners, as in scikit-image and
ImageJ. A piece is the part of an object that one window sees as connected.
"""
