"""Tools, scripts and images that the tests of several formats share."""

import base64
import io

import pydantic
from PIL import Image

from tests.server.text.scripted import hermes_call, say


class Place(pydantic.BaseModel):
    city: str


WEATHER = {"name": "weather", "description": "Today's", "parameters": Place.model_json_schema()}
CLOCK = {"name": "clock", "parameters": {"type": "object", "properties": {}}}

OSLO, NOW = hermes_call("weather", city="Oslo"), hermes_call("clock")
EVERYTHING = say(f"<think>Hm, 🙂.</think>Let me look.{OSLO}\n{NOW}")


def png(colour="red", size=32):
    file = io.BytesIO()
    Image.new("RGB", (size, size), colour).save(file, "PNG")
    return file.getvalue()


def data_url(data):
    return "data:image/png;base64," + base64.b64encode(data).decode()


def in_order(text, *parts):
    place = 0
    for part in parts:
        assert part in text[place:], (part, text)
        place = text.index(part, place) + len(part)
