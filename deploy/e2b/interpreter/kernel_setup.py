"""Runs in each new kernel, and gives results the forms that E2B's SDKs expect. It imports no large package."""


def _set_up() -> None:
    import json
    import os
    import sys
    import warnings
    from typing import Any

    from IPython.core.formatters import JSONFormatter
    from IPython.core.getipython import get_ipython
    from IPython.display import display
    from PIL.Image import Image

    shell: Any = get_ipython()
    formatters = shell.display_formatter.formatters

    def add_formatter(media_type: str, module: str, name: str, convert: Any) -> None:
        """IPython's own table of types would not do: it drops figures from that when matplotlib starts."""

        class Formatter(JSONFormatter):  # type: ignore[misc]
            def __call__(self, value: Any) -> Any:
                return convert(value) if isinstance(value, getattr(sys.modules.get(module), name, ())) else None

        formatters[media_type] = Formatter(parent=shell.display_formatter, format_type=media_type)

    def table_of(frame: Any) -> dict[str, Any]:
        table = json.loads(frame.to_json(orient="split", date_format="iso", double_precision=15, default_handler=str))
        return {str(name): [row[index] for row in table["data"]] for index, name in enumerate(table["columns"])}

    def as_plain(value: Any) -> Any:
        return value.item() if hasattr(value, "item") else str(value)

    def chart_of(figure: Any) -> Any:
        from e2b_charts import chart_figure_to_dict

        try:
            with warnings.catch_warnings(action="ignore"):
                chart = chart_figure_to_dict(figure)
            return json.loads(json.dumps(chart, default=as_plain, allow_nan=False)) or None
        # A figure that can't be described still has its picture.
        except Exception:  # noqa: BLE001
            return None

    add_formatter("application/x-table+json", "pandas", "DataFrame", table_of)
    add_formatter("application/x-chart+json", "matplotlib.figure", "Figure", chart_of)

    def show_string(text: str, printer: Any, _is_cycle: bool) -> None:
        """A string that is the whole result is its own text, without quotes."""
        printer.text(text if len(printer.stack) == 1 else repr(text))

    formatters["text/plain"].for_type(str, show_string)

    save = Image.save

    def save_and_show(image: Image, fp: Any, *arguments: Any, **options: Any) -> None:
        """A picture that is saved under a name is a result too."""
        save(image, fp, *arguments, **options)
        if isinstance(fp, str | os.PathLike):
            display(image)

    Image.save = save_and_show

    replaced: dict[str, str | None] = {}

    def set_passing_variables(variables: dict[str, str]) -> None:
        replaced.update({name: os.environ.get(name) for name in variables})
        os.environ.update(variables)

    def restore_variables() -> None:
        for name, value in replaced.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        replaced.clear()

    shell.set_passing_variables = set_passing_variables
    shell.restore_variables = restore_variables


_set_up()
del _set_up
