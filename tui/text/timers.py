"""An autostop setting as the app's fields take it: `30m`, `2h down` or `off`."""

from skytui import display
from skytui.model.resources import Autostop, adjusted_timer
from skytui.task.durations import parse_autostop


def read_timer(text: str, earlier: Autostop | None) -> Autostop | None:
    words = text.lower().split()
    minutes = " ".join(word for word in words if word != "down")
    timer = parse_autostop(minutes) if minutes else earlier or Autostop()
    return timer and adjusted_timer(earlier, timer.idle_minutes, "down" in words)


def write_timer(timer: Autostop | None) -> str:
    return f"{display.minutes(timer.idle_minutes)}{' down' * timer.down}" if timer else "off"
