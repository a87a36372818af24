"""Frames laid side by side, since paper cannot play them."""

from dataclasses import replace

from labcore.figures.description import FEW_RUNS, Cell, Figure, Frame, Panel


def as_strip(figure: Figure) -> Figure:
    """A row for each panel, and a column for each of its printed frames, or else for its last."""
    if not figure.has_frames:
        return figure
    rows = [
        [frame for frame in panel.frames if frame.printed] or list(panel.frames[-1:])
        for panel in figure.panels
    ]
    columns = max(map(len, rows))
    panels = []
    for row, (panel, frames) in enumerate(zip(figure.panels, rows, strict=True)):
        if not frames:
            panels.append(replace(panel, cell=Cell(row)))
        for column, frame in enumerate(frames):
            panels.append(_still(figure, panel, frame, Cell(row, column, columns)))
    return replace(figure, panels=panels, heights=(max(figure.heights),))


def _still(figure: Figure, panel: Panel, frame: Frame, cell: Cell) -> Panel:
    """One frame under its note. The first of a row also bears the panel's title."""
    title, x, y = frame.note or f"Step {frame.step:,}", panel.x, panel.y
    name = "" if cell.column else panel.title
    if len(figure.panels) > FEW_RUNS:  # their rows will become narrow columns
        title = "\n".join(filter(None, (name, *title.split(" · "))))
    elif panel.z is not None:
        title = "\n".join(filter(None, (name, title)))
    else:
        label = "" if cell.column else y.label or figure.panels[0].y.label
        y = replace(y, label="\n".join(filter(None, (name, label))), numbered=not cell.column)
        if panel is not figure.panels[-1]:
            x = replace(x, label="")
    marks = (*frame.marks, *panel.marks)
    return replace(panel, marks=marks, frames=(), title=title, x=x, y=y, cell=cell)
