"""What must be said under a picture: how it differs from the members' input, and its doubts."""

from markupsafe import Markup

from kit.explore.markup import banner, join
from kit.explore.state import State
from kit.preprocess.doubts import doubts
from kit.preprocess.recipe import Recipe
from kit.preprocess.stages import Stages


def about_stages(state: State, stages: Stages) -> Markup:
    notes, doubtful = "; ".join(stages.notes), "; ".join(doubts(stages, state.row.case.hints))
    return join(
        [
            recipe_warning(state),
            banner("warning", "A trial window is on, which no recipe keeps." * bool(state.trial)),
            banner("warning", doubtful and f"Doubtful crop: {doubtful}."),
            banner("note", notes and f"Remark: {notes}."),
        ]
    )


def recipe_warning(state: State) -> Markup:
    if not (ensemble := state.sources.members):
        return Markup()
    users: dict[Recipe, list[str]] = {}
    for member in ensemble.members:
        users.setdefault(ensemble.recipe_of(member), []).append(member.name)
    sentences = []
    for recipe, names in users.items():
        whose = "the ensemble's" if len(users) == 1 else f"that of {', '.join(names)}"
        pairs = state.recipe.differences(recipe).items()
        if changes := "; ".join(f"{key} {ours}, not {theirs}" for key, (ours, theirs) in pairs):
            sentences.append(f"This recipe differs from {whose}: {changes}.")
    sentences += ["Scores and heat maps still use each member's own."] * bool(sentences)
    return banner("warning", " ".join(sentences))
