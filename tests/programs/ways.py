"""The ways in which a program is run. Each gives the outputs for every feed, or None if the way does not suit it."""

import os
import warnings

import ulna
from tests.guards import guarded_backends
from tests.importers.onnx.building import Case
from tests.programs.tflite import narrowed, translated
from tests.tools.export.test_open_sizes import OK, Library


def outputs(source, feeds, **options):
    """No size may have been fixed, since that would mean a compile for each."""
    with ulna.load(source, **options) as network:
        results = [network.run(feed) for feed in feeds]
        reasons = [why for variant in network._main.variants.held() for why in variant.fixed.values()]
    assert not reasons or options["backends"] == ["reference"], reasons
    return results


def guarded(model, feeds, folder, **options):
    with guarded_backends(at_end=options["threads"] == 1):
        return outputs(model.SerializeToString(), feeds, cache=False, **options)


def as_tflite(model, feeds, folder, **options):
    feeds = [{name: narrowed(x) for name, x in feed.items()} for feed in feeds]
    with guarded_backends(at_end=options["threads"] == 1):
        return outputs(translated(model), feeds, cache=False, **options)


def with_fixed_shapes(model, feeds, folder, **options):
    shapes = ({name: x.shape for name, x in feed.items()} for feed in feeds)
    return [
        guarded(model, [feed], folder, shapes=own, **options)[0]
        for feed, own in zip(feeds, shapes, strict=True)
    ]


def from_the_cache(model, feeds, folder, **options):
    """It holds what half of the feeds need, so the rest go on from stages that were read and not imported."""
    os.environ["ULNA_CACHE_DIR"] = str(folder / "cache")
    (path := folder / "program.onnx").write_bytes(model.SerializeToString())
    outputs(path, feeds[1::2], **options)
    return outputs(path, feeds, **options)


def saved(model, feeds, folder, **options):
    with ulna.load(model.SerializeToString(), cache=False, **options) as network, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It may have to leave some sizes out.
        network.save(folder / "program.ulna", code=options["backends"] == ["cpu"])
    return outputs(folder / "program.ulna", feeds, cache=False, trust_code=True, **options)


def exported(model, feeds, folder, threads, backends):
    largest = {x.type.tensor_type.shape.dim[0].dim_param: 17 for x in model.graph.input[:3]}
    largest.pop("", None)
    if not largest:  # The function might take no sizes.
        return None
    try:
        library = Library(Case("program", model, {}), folder, largest, threads)
    except (ulna.UnsupportedError, ulna.InputError):  # Nothing bounds its sizes, or they pass a limit.
        return None
    results = [library.run(feed) for feed in feeds]
    assert all(status == OK for status, _ in results), [status for status, _ in results]
    return [found for _, found in results]


WAYS = {way.__name__: way for way in (guarded, as_tflite, with_fixed_shapes, from_the_cache, saved, exported)}
