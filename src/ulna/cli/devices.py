from ulna import backends
from ulna.cli import terminal
from ulna.cli.flags import Json


def devices(as_json: Json = False) -> None:
    """List the processors and OpenCL devices, with what Ulna will use of each."""
    found = backends.survey()
    if as_json:
        terminal.show_json({backend: survey._asdict() for backend, survey in found.items()})
        return
    for backend, survey in found.items():
        if survey.obstacle:
            terminal.show(f"{backend}: {survey.obstacle}")
        for index, device in enumerate(survey.devices):
            terminal.show(f"{backend} {index}: {device['name']}")
            for trait, value in device.items():
                if trait != "name":
                    terminal.show(
                        f"  {trait.removesuffix('_bytes').replace('_', ' ')}: {_shown(trait, value)}"
                    )


def _shown(trait: str, value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) and trait.endswith("_bytes"):
        return terminal.size(value)
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
