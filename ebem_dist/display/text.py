"""Users' text, made fit to show."""


def printable(text: str) -> str:
    """With escapes for control characters, and for the bytes of a name that is not UTF-8."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or (c.isspace() and c > "\x9f") else ascii(c)[1:-1] for c in text
    )


def encodable(text: str) -> str:
    """With escapes only for what UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def brief(count: int) -> str:
    """In at most nine characters."""
    for size, unit in ((1e12, "T"), (1e9, "G"), (1e6, "M")):
        if count >= max(size, 1e7):
            return f"{count / size:,.1f} {unit}"
    return f"{count:,}"


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
