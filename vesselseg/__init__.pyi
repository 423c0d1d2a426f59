from .analysis.measurements.cohort import measure as measure
from .analysis.measurements.tables import measure_mask as measure_mask
from .analysis.metrics.evaluation import evaluate as evaluate
from .annotation.accept import annotate_accept as annotate_accept
from .annotation.drop import annotate_drop as annotate_drop
from .annotation.editor.launch import annotate_edit as annotate_edit
from .annotation.editor.launch import edit as edit
from .annotation.finish import annotate_finish as annotate_finish
from .annotation.next_round import annotate_next as annotate_next
from .annotation.start import annotate_start as annotate_start
from .annotation.status import annotate_status as annotate_status
from .demo import run_demo as run_demo
from .errors import InputError as InputError
from .inference.export import export_onnx as export_onnx
from .inference.loading import load_model as load_model
from .inference.model import Model as Model
from .inference.model import Prediction as Prediction
from .inference.prediction import predict as predict
from .preprocessing.pipeline import plan_and_preprocess as plan_and_preprocess
from .pretrained.draft import draft as draft
from .pretrained.draft import draft_scan as draft_scan
from .progress import set_verbose as set_verbose
from .report.report import write_report as write_report
from .trainers.engine.comparison import compare_runs as compare_runs
from .trainers.engine.training import train as train

__version__: str
