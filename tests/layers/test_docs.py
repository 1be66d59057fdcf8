from docs.generate_layers import PAGE, page


def test_the_layer_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run: python docs/generate_layers.py"
