"""Numbers as a person reads them."""


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def decibels(psnr: float) -> str:
    return f"{psnr:z.1f} dB"


def points(difference: float) -> str:
    return f"{100 * difference:.1f} points"


def dimensions(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def plain_text(text: str, length: int = 400) -> str:
    """Another party's words, on one line and with nothing that a terminal would obey."""
    return "".join(it if it.isprintable() else " " for it in text[:length])
