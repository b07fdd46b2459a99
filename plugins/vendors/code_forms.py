"""Whether a code can be what it claims."""

import re

from stdnum import verhoeff

from slidelane.dicom_io.core.codes import Code

_FORMS = {
    "SCT": r"\d{6,18}",
    "DCM": r"\d{6}|[A-Z]+",
    "LN": r"(L[APG])?\d+-\d",
    "NCIt": r"C\d+",
    "UMLS": r"C\d{7}",
    "ICDO3": r"[\w./]+",
    "RADLEX": r"RID\d+",
    "UCUM": r"\S+",
}


def fault_of(code: Code) -> str | None:
    """What shows that a code is mistyped or invented. No terminology is consulted."""
    if code.scheme.startswith("99"):
        return None
    if code.scheme not in _FORMS:
        return f"is of no known scheme ({', '.join(_FORMS)}); a private one's name begins with 99"
    if not re.fullmatch(_FORMS[code.scheme], code.value):
        return f"does not have the form of a code of {code.scheme}"
    if code.scheme == "SCT" and not verhoeff.is_valid(code.value):
        return "has a wrong check digit"
    return None
