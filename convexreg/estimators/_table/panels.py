"""The panels of ``plot.effects``. Each draws itself on the Axes that it is given."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from convexreg.errors import InputError
from convexreg.estimators._table.estimators import TableEstimator

# More categories than this are drawn without their names, which would run into each other.
_MOST_NAMES = 30


@dataclass(frozen=True, eq=False)
class EffectCurve:
    """A panel with one column's effect and its band, from the ``table`` that ``effects`` gives."""

    table: pd.DataFrame
    column: Any
    label: str
    is_curve: ClassVar[bool] = True

    def draw(self, ax: Any) -> None:
        table = self.table
        classes = pd.unique(table.iloc[:, 1]) if table.shape[1] > 4 else [None]
        size = len(table) // len(classes)
        for number, name in enumerate(classes):
            part = table.iloc[number * size : (number + 1) * size]
            style = {"color": f"C{number}", "label": None if name is None else str(name)}
            shift = 0.5 * ((number + 0.5) / len(classes) - 0.5)
            self._one(ax, part.iloc[:, 0], part.iloc[:, -3:].to_numpy().T, shift, style)
        ax.axhline(0, color="gray", linewidth=0.5)
        ax.set(xlabel=str(self.column.name), ylabel=self.label)

    def _one(self, ax: Any, values: Any, band: Any, shift: float, style: dict[str, Any]) -> None:
        x = _drawable(values)
        ax.plot(x, band[0], **style)
        ax.fill_between(x, band[1], band[2], color=style["color"], alpha=0.2, linewidth=0)
        if self.column.reader.unit == "date":
            ax.tick_params(axis="x", labelrotation=30)
        elif self.column.knee and x[-1] > 100 * x[0] > 0:
            ax.set_xscale("log")


class Levels(EffectCurve):
    def _one(self, ax: Any, values: Any, band: Any, shift: float, style: dict[str, Any]) -> None:
        ticks = np.arange(len(values))
        ax.plot(ticks + shift, band[0], "o", markersize=4, **style)
        ax.vlines(ticks + shift, band[1], band[2], color=style["color"])
        names = ["(missing)" if pd.isna(v) else f"{v:g}" if type(v) is float else v for v in values]
        named = len(names) <= _MOST_NAMES
        tilt = 60 if sum(len(str(name)) + 2 for name in names) > 36 else 0
        if named:
            ax.set_xticks(ticks, list(map(str, names)), rotation=tilt)
        else:
            ax.set_xticks([])
        ax.set_xlim(-0.5, len(ticks) - 0.5)


@dataclass(frozen=True, eq=False)
class Map:
    table: pd.DataFrame
    label: str
    is_curve: ClassVar[bool] = False

    def draw(self, ax: Any) -> None:
        x, y = (_drawable(self.table.iloc[:, k]) for k in (0, 1))
        shape = -1, int((x == x[0]).sum())
        effect = self.table.iloc[:, -3].to_numpy().reshape(shape)
        reach = np.abs(effect).max() or 1.0
        colours = {"cmap": "coolwarm", "vmin": -reach, "vmax": reach}
        shades = ax.contourf(x.reshape(shape), y.reshape(shape), effect, 15, **colours)
        ax.figure.colorbar(shades, ax=ax, label=self.label)
        ax.set(xlabel=str(self.table.columns[0]), ylabel=str(self.table.columns[1]))


def panels(estimator: TableEstimator, columns: Any, level: float) -> list[EffectCurve | Map]:
    """A panel for each of the columns, or by default for those of each term."""
    check_is_fitted(estimator)
    fit = estimator._fitted
    inputs, label = fit.inputs, fit.effect_units
    asked = columns if isinstance(columns, list) else [columns]
    if columns is None:
        asked = list(inputs.terms)
    chosen: list[tuple[int, ...]] = []
    for term in asked:
        positions = tuple(map(inputs.position, term if isinstance(term, list | tuple) else [term]))
        smooth = all(inputs.columns[j].is_continuous for j in positions)
        # The only term's columns are better seen one by one, with their bands.
        wanted = columns is not None or len(inputs.terms) > 1
        is_map = len(positions) == 2 and smooth and wanted and len(fit.centres) == 1
        chosen += [positions] if is_map else [(position,) for position in positions]
    if not chosen:
        raise InputError("There is no effect to draw. Name a column that the model uses.")

    def panel(positions: tuple[int, ...]) -> EffectCurve | Map:
        table, column = estimator.effects(positions, level=level), inputs.columns[positions[0]]
        if len(positions) == 2:
            return Map(table, label)
        few = not column.is_continuous or table.iloc[:, 0].nunique() <= 2
        return (Levels if few else EffectCurve)(table, column, label)

    return [panel(positions) for positions in dict.fromkeys(chosen)]


def _drawable(values: pd.Series) -> Any:
    """The values as an array for matplotlib, with durations in days."""
    return (values / pd.Timedelta(days=1) if values.dtype.kind == "m" else values).to_numpy()
