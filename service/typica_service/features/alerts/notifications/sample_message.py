"""The message of `typica notify --test`."""

import numpy as np

from typica_service.features.alerts.notifications.messages import Message
from typica_service.imaging.panels import Panel, render_panels


def build_test_message(base_url: str) -> Message:
    bars = np.array(
        [[(255, 255, 255), (255, 255, 0), (0, 255, 255), (0, 255, 0), (255, 0, 255), (0, 0, 255)]], np.uint8
    )
    before = bars.repeat(180, 0).repeat(54, 1)
    after = before.copy()
    after[:, :162] = 30
    picture = render_panels([Panel("Before", before), Panel("After", after, (0, 0, 0.5, 1))])
    heading = f"Notifications from Typica reach this receiver. Their links will start with {base_url}"
    return Message("Typica: a test", heading, picture=picture)
