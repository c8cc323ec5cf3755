"""These strings are stored in runs and shown to users, so they never change."""

import enum


class Status(enum.StrEnum):
    BROKEN = "broken"
    NOT_BROKEN = "not_broken"
    ALREADY_WRONG = "already_wrong"
    INCONCLUSIVE = "inconclusive"


class Reason(enum.StrEnum):
    """A reason says why an image is inconclusive."""

    FLAT = "flat or one-hot scores"
    NAN = "NaN scores"
    TIE = "tied top scores"
    CLOSE = "clean image too close to call"
    UNSEARCHED = "no queries left for a search"
    NO_GRADIENT = "zero or NaN gradients"


class Finder(enum.StrEnum):
    """A finder says which kind of search found an example."""

    QUERIES = "queries"
    GRADIENTS = "gradients"


OPEN = ""  # in place of a status, while an image is undecided
STANDING = (Status.NOT_BROKEN, Status.INCONCLUSIVE)
