import pytest

from benchmarks.sources import measure
from tests.local_model import local_model

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("case", "source"),
    [
        ("English", "tool:english"),
        ("Japanese", "tool:japanese"),
        ("Beside a small result", "tool:english"),
        ("Trimmed history", "tool:english"),
    ],
)
def test_a_large_result_is_within_three_percent_of_the_real_tokenizers_count(case, source):
    estimate, truth = measure(case, local_model())[source]

    assert truth > 3000
    assert estimate == pytest.approx(truth, rel=0.03)
