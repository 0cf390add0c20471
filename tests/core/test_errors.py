import ulna


def test_an_error_names_only_the_last_layer_that_it_is_put_in():
    inner = ulna.InputError("layer 7 (of 9): is too large").in_layer("layer 'a): b' (Add)")
    outer = inner.in_layer("layer 'sum' (ADD)")
    assert str(inner) == "layer 'a): b' (Add): layer 7 (of 9): is too large"
    assert (type(outer), str(outer)) == (ulna.InputError, "layer 'sum' (ADD): layer 7 (of 9): is too large")
