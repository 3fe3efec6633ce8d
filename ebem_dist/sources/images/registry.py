"""The image formats. To add one, write its opener in a new file and add a line to FORMATS."""

import re
import zlib
from contextlib import suppress
from functools import cache
from pkgutil import resolve_name
from posixpath import splitext
from typing import Any, NamedTuple

from ebem_dist.errors import InputError
from ebem_dist.extras import require

SIGNATURE_BYTES = 1024


class ImageFormat(NamedTuple):
    name: str
    suffixes: str
    """Separated by spaces. Folders are searched for these."""
    signature: bytes
    """A regular expression for the file's first bytes, which decide the format."""
    opener: str
    """As module:function in this package, imported on first use: InputFile -> Reader."""
    extra: str = ""
    """As extra:library, if the opener needs one that is optional."""
    scenes: str = ""
    """If a file may hold several images, a function like `opener`: InputFile -> their names."""
    variables: bool = False
    """Whether its opener picks an array by --variable."""
    last_resort: bool = False
    """Whether such files often lie beside images without being images. See `find_images`."""

    def load(self, function: str) -> Any:
        if self.extra:
            extra, library = self.extra.split(":")
            require(library, extra, f"reading {self.name}")
        return _function(function)


@cache
def _function(name: str) -> Any:
    return resolve_name(f"{__package__}.{name}")


# fmt: off
ZARR = ImageFormat("Zarr", ".zarr", rb"(?!)", "zarr_image:open_zarr", variables=True)
DICOM = ImageFormat("DICOM", ".dcm .dicom .ima", rb".{128}DICM|\x08\0[\0\x05\x08]\0", "dicom:open_dicom",
                    "medical:pydicom")
NIFTI = ImageFormat("NIfTI", ".nii .nii.gz", rb".{344}n\+1\0|....n\+2\0", "nifti:open_nifti",
                    "medical:nibabel")
ENVI = ImageFormat("ENVI", ".hdr", rb"ENVI", "geo:open_envi", last_resort=True)
FORMATS = (
    ImageFormat("JPEG", ".jpg .jpeg .jpe .jfif", rb"\xff\xd8\xff", "pictures:open_jpeg"),
    ImageFormat("PNG", ".png", rb"\x89PNG\r\n\x1a\n", "pictures:open_png"),
    DICOM,  # Before TIFF, whose signature may fill its preamble.
    ImageFormat("TIFF", ".tif .tiff .btf .tf8 .svs", rb"II[*+]\0|MM\0[*+]", "tiff:open_tiff",
                scenes="tiff:scenes"),
    ImageFormat("GIF", ".gif", rb"GIF8[79]a", "pictures:open_gif"),
    ImageFormat("BMP", ".bmp", rb"BM", "pictures:open_bmp"),
    ImageFormat("WebP", ".webp", rb"RIFF....WEBP", "pictures:open_webp"),
    ImageFormat("JPEG 2000", ".jp2 .j2k .jpf .jpx", rb"....jP  |\xffO\xffQ", "geo:open_raster"),
    ImageFormat("VRT", ".vrt", rb"\s*(<\?xml[^>]*>\s*)?<VRTDataset", "geo:open_raster", last_resort=True),
    ImageFormat("Erdas Imagine", ".img", rb"EHFA_HEADER_TAG", "geo:open_raster", last_resort=True),
    ENVI,
    ZARR,
    ImageFormat("NetCDF or HDF5", ".nc .nc4 .h5 .hdf5 .he5", rb"CDF[\x01\x02]|\x89HDF", "cubes:open_netcdf",
                "cubes:xarray", variables=True, last_resort=True),
    ImageFormat("NumPy", ".npy", rb"\x93NUMPY", "arrays:open_npy", last_resort=True),
    ImageFormat("MATLAB", ".mat", rb"MATLAB ", "arrays:open_mat", variables=True, last_resort=True),
    NIFTI,
    ImageFormat("CZI", ".czi", rb"ZISRAWFILE", "microscopy:open_czi", "microscopy:pylibCZIrw",
                scenes="microscopy:czi_scenes"),
    ImageFormat("ND2", ".nd2", rb"\xda\xce\xbe\x0a", "microscopy:open_nd2", "microscopy:nd2",
                scenes="microscopy:nd2_scenes"),
    ImageFormat("LIF", ".lif", rb"p\0\0\0....\*", "microscopy:open_lif", "microscopy:liffile",
                scenes="microscopy:lif_scenes"),
)
# fmt: on
_SIGNATURES = [(re.compile(format.signature, re.DOTALL), format) for format in FORMATS]
BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes.split()}
SUFFIXES = tuple(suffix for suffix, format in BY_SUFFIX.items() if not format.last_resort)

_GDAL_SIDECARS = ("{name}.aux.xml", "{stem}.wld")
_SIDECARS = {
    "TIFF": (*_GDAL_SIDECARS, "{name}.msk", "{stem}.tfw", "{name}w", "{stem}.RPB"),
    "JPEG": (*_GDAL_SIDECARS, "{stem}.jgw"),
    "PNG": (*_GDAL_SIDECARS, "{stem}.pgw"),
    "JPEG 2000": (*_GDAL_SIDECARS, "{name}.msk", "{stem}.j2w"),
    "Erdas Imagine": ("{name}.aux.xml", "{stem}.ige", "{stem}.hdr", "{name}.hdr"),
    "ENVI": ("{stem}", *(f"{{stem}}.{end}" for end in ("img", "dat", "raw", "bsq", "bil", "bip"))),
    "": ("{stem}.hdr", "{name}.hdr"),  # ENVI's data may have any name.
}

_BIO_FORMATS = "convert it to OME-TIFF with Fiji or bfconvert"
_GDAL = "convert it to GeoTIFF with gdal_translate"
_UNREADABLE = {
    rb"\Z": "the file is empty; copy it again, or remove it",
    rb"....ftyp": "it is HEIC, AVIF or a video, which are not supported; convert it to PNG or TIFF",
    rb"RIFF....AVI": "it is a video; save its frames as a TIFF stack",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the image; run git lfs pull",
    rb"\s*<(!doctype|html|\?xml)": "it is a web page or XML, not an image; download it again",
    rb"%pdf": "it is a PDF document; export its pages as PNG or TIFF",
    rb"pk\x03\x04.{26}[^\0]*?\.npy": "it is a NumPy archive; save the array alone, with numpy.save",
    rb"pk\x03\x04|\x1f\x8b": "it is a compressed archive; unpack it first",
    rb"8BPS": "it is a Photoshop document; save it as TIFF",
    rb"PAR1|FCS\d|LASF": "it holds a table or points, not an image; use ebem label",
    rb"NRRD|ObjectType ?=": "it is NRRD or MetaImage; save it as NIfTI with 3D Slicer or ITK-SNAP",
    rb"\x5c\x01\0\0|\0\0\x01\x5c": "it is the header of an Analyze pair; join it with nib-convert",
    rb".{208}MAP ": f"it is an MRC map; {_BIO_FORMATS}",
    rb"SIMPLE  =": f"it is FITS; {_BIO_FORMATS}",
    rb"OLYMPUSRAW|\xd0\xcf\x11\xe0": f"it is an Olympus, ZVI or Office file; {_BIO_FORMATS}",
    rb"\0\0\0(\x03.{4}|\x04.{8})\0\0\0\x01": f"it is a DigitalMicrograph file; {_BIO_FORMATS}",
    rb"GRIB": f"it is GRIB; {_GDAL}",
    rb"\x0e\x03\x13\x01": f"it is HDF4; {_GDAL}",
    rb"CDF\x05": "it is NetCDF in the CDF-5 variant; convert it with nccopy -k nc4",
    rb"\0\0\x27\x0a|SQLite format": "it is a shapefile or GeoPackage; save it as GeoJSON or GeoTIFF",
}


def sidecar_names(name: str) -> list[str]:
    """The files that would change how this one is read, if they lay beside it."""
    stem, suffix = splitext(name)
    format = BY_SUFFIX.get(suffix.lower())
    patterns = _SIDECARS.get(format.name if format else "", ())
    names = [pattern.format(name=name, stem=stem) for pattern in patterns]
    if suffix.isupper():
        names += [stem + one[len(stem) :].upper() for one in names]
    return list(dict.fromkeys(names))


def identify(start: bytes) -> ImageFormat:
    """The format of a file that begins with these bytes, or an error that says what it is."""
    for signature, format in _SIGNATURES:
        if signature.match(start):
            return format
    with suppress(zlib.error):
        if re.match(NIFTI.signature, zlib.decompressobj(31).decompress(start, 400), re.DOTALL):
            return NIFTI
    for pattern, message in _UNREADABLE.items():
        if re.match(pattern, start, re.DOTALL | re.IGNORECASE):
            raise InputError(message)
    names = ", ".join(format.name for format in FORMATS)
    raise InputError(f"its contents are not {names}; convert it to one of those, or exclude it")
