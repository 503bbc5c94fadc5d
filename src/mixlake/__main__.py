from mixlake.cli.main import run

run()
