import pytest
import torch


@pytest.fixture(autouse=True, scope="module")
def single_thread():
    """These networks are tiny, so on a loaded machine thread synchronization costs more than it saves."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)
