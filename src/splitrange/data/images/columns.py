"""The names that people give the columns of a list of images."""

import re
from collections.abc import Sequence

# Ours is first, and then the likelier. Letter case, spaces and punctuation do not count.
_NAMES = {
    "path": "path filepath imagepath imgpath paths filepaths filename filenames fname file imagefile imagefilename "
    "imagename imgname image images img imageid imgid imageindex fileid idcode id name",
    "label": "label labels class classes classname classid classlabel labelname labelid category categoryid target y "
    "diagnosis dx species breed findinglabels",
    "client": "client clientid site siteid hospital hospitalid centre center centreid centerid institution",
    "split": "split subset set dataset phase isvalid isval istest",
    "group": "group groupid patient patientid patientno patientnumber subject subjectid caseid lesionid",
}
ROLES = tuple(_NAMES)


def columns_for(role: str, header: Sequence[str]) -> list[int]:
    """The likeliest first. A column with our own name leaves no other."""
    names, plain = _NAMES[role].split(), [re.sub(r"[\W_]", "", name.lower()) for name in header]
    if plain.count(role) > 1:
        raise ValueError(f"it has two columns named {role}; keep one")
    return [plain.index(name) for name in ([role] if role in plain else names) if name in plain]
