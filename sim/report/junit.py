"""Formats test outcomes as JUnit XML, which CI systems display."""

from collections.abc import Mapping
from xml.etree import ElementTree

from feedmesh.actors.host.log import escape_control_characters


def format_junit(
    suite_name: str, failures: Mapping[str, str | None], wall_s: float, properties: Mapping[str, object]
) -> bytes:
    """`failures` has the failure text of each test case, whose first line is the message, or `None`."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=escape_control_characters(suite_name),
        tests=str(len(failures)),
        failures=str(sum(text is not None for text in failures.values())),
        errors="0",
        time=f"{wall_s:.3f}",
    )
    property_list = ElementTree.SubElement(suite, "properties")
    for name, value in properties.items():
        ElementTree.SubElement(property_list, "property", name=name, value=str(value))
    for name, text in failures.items():
        case = ElementTree.SubElement(suite, "testcase", classname=suite.attrib["name"], name=name)
        if text is not None:
            lines = [escape_control_characters(line) for line in text.split("\n")]  # XML cannot contain them
            ElementTree.SubElement(case, "failure", message=lines[0]).text = "\n".join(lines)
    ElementTree.indent(root)
    content: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return content
