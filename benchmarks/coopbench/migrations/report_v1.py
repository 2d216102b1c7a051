"""Recognises the report files of release 0.1, which wrote no manifest."""

from base64 import b64encode

from coopbench.output import OutputDirectory

_HEADERS = {
    "runs": "task,agent,seed,step,return,score,cpu_seconds,point,exact,succeeds",
    "finals": "task,agent,seed,step,return,score,cpu_seconds,solved,steps_to_solve,",
    "summary": "task,agent,seeds,return,score,low,high,solved,cpu_seconds,cpu_seconds_to_solve,",
    "crossplay": "task,agent,partner,meetings,return,low,high,score,succeeds",
    "tuning": "task,agent,settings,chosen,runs,return,cpu_seconds",
    "aggregate": "tasks,agent,score,low,high,solved",
    "contest": "task,ours,ours_seconds,ours_bound,sb3,sb3_seconds,sb3_bound,ratio,verdict",
    "claims": "task,source,claim,measured,verdict,basis,test",
    "speed": "task,interface,size,settings,unit,rate,peak_mb,peer,",
}
_TITLE = " · coopbench</title>".encode()


def add_report_to_manifest(directory: OutputDirectory) -> None:
    """Add the report's page, embedded plots and tables to the manifest of `directory`."""

    def read_if_unlisted(name: str) -> bytes:
        path = directory.path / name
        return path.read_bytes() if path.is_file() and not directory.is_listed(name) else b""

    rows = directory.path.glob("rows/*.json")
    if not any(path.read_bytes().startswith(b'{"format": 1,') for path in rows):
        return
    if _TITLE in (page := read_if_unlisted("report.html")):
        directory.add_to_manifest("report.html", page)
        for name in (f"plots/{path.name}" for path in directory.path.glob("plots/*.png")):
            if (png := read_if_unlisted(name)) and b64encode(png) in page:
                directory.add_to_manifest(name, png)
    for name, header in _HEADERS.items():
        if (table := read_if_unlisted(f"{name}.csv")).startswith(header.encode()):
            directory.add_to_manifest(f"{name}.csv", table)
