from splitrange_orchestrator.cli import app

app(prog_name="splitrange")
