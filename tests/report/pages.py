from asrflow.report.page import render


def page_with(mistake, by_character=False, **sections):
    scores = dict.fromkeys(("decoding", "phrases", "latencies"))
    scores |= {"table": (["set"], [["dev"]]), "mistakes": [mistake], "by_character": by_character}
    return render("report.html", title="title", subtitle="", scores=scores, **sections)
