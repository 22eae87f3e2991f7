from superstat.cli import app

app(prog_name="superstat")
