import threading

import numpy as np

from labapp.reconstruction.live import LiveReconstruction
from models.measurement import Measurement
from models.optics.conditions import ImagingConditions


def test_live_result_is_dropped_if_discarded_after_take(monkeypatch):
    live, idle = LiveReconstruction(), threading.Event()
    take, taken = live.requests.take_with_generation, []

    def take_then_discard(timeout_s=0):
        if taken:
            idle.set()
        request, generation = take(timeout_s)
        if request:
            taken.append(request)
            live.discard_pending()
        return request, generation

    monkeypatch.setattr(live.requests, "take_with_generation", take_then_discard)
    is_patched = threading.Event()
    monkeypatch.setattr(live.requests._condition, "wait_for", lambda *_: is_patched.set())
    try:
        assert is_patched.wait(60)  # a take that began before the patch has returned
        live.requests.put(Measurement(np.ones((1, 1, 128, 128)), ImagingConditions()))
        assert idle.wait(60) and live.results.take() is None
    finally:
        live.close()
