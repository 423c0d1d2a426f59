import os
import subprocess

from annotation_projects import write_scans
from small_runs import command


def test_the_work_goes_on_when_nobody_reads_the_messages(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    words = command("draft", "-i", write_scans(tmp_path, [1, 1]), "-o", tmp_path / "out", "--method", "otsu")
    status = subprocess.run(words, stdout=writer, stderr=writer).returncode
    os.close(writer)
    assert status == 0 and len(list(tmp_path.glob("out/*.nii.gz"))) == 2
