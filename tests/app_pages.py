"""Pages run without a browser."""

from streamlit.testing.v1 import AppTest

from labcore.paths import BUNDLE


def open_page(name, **query):
    page = AppTest.from_file(str(BUNDLE / "pages" / f"{name}.py"), default_timeout=60)
    page.query_params.update(query)
    page.run()
    assert not page.exception, page.exception[0].message + "\n".join(page.exception[0].stack_trace)
    return page
