"""Migrations of a search's study."""

from densefit.model.migrations.settings import FORMAT_1_SETTINGS, upgraded_settings
from densefit.support.archive import Content


def upgraded_study(content: Content) -> Content:
    """A study of format 1 to 3, whose trials become the `earlier` ones of an empty journal."""
    if content["version"] == 1:
        content["question"]["settings"] |= FORMAT_1_SETTINGS
        trials = content["trials"]
        for trial in trials:
            trial["score"] = trial["accuracy"]
            if trial["config"]:
                trial["config"] |= FORMAT_1_SETTINGS
    else:
        trials = list(content.get("earlier", []))
        for entry in content["journal"]:
            if "user_attr" in entry:
                trials.append(entry["user_attr"]["record"])
    content["question"]["settings"] = upgraded_settings(content["question"]["settings"])
    for trial in trials:
        if trial["config"]:
            trial["config"] = upgraded_settings(trial["config"])
    return content | {"journal": [], "earlier": trials}
