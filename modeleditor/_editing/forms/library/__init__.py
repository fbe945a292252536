"""The forms, one family of operators to a file. Every file here is found and imported."""

from modeleditor._editing.forms.registry import COSTLY, edit, form
from modeleditor._editing.forms.site import Site, each
from modeleditor._formulas.terms import Ops, Size, Term, cover

__all__ = ["COSTLY", "Ops", "Site", "Size", "Term", "cover", "each", "edit", "form"]
