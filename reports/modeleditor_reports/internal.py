"""What the sibling packages use beyond the public names. It promises users nothing."""

from ._results.format import DECLINED, FAILURES, JUDGED, VERDICTS, Cause, CheckVerdict, Verdict, finite
from ._results.joining import join_findings
from ._site.folder import prepare_folder
from ._summary.answers import answer
from ._summary.overview import Overview, spread_over_targets
from ._summary.paths import finding_folder
from ._summary.wording import amount, percent, plural, words
