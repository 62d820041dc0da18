"""The `siding` command itself, whose subcommands are imported on demand."""

from click.testing import CliRunner

from siding.cli.main import siding


def test_a_mistyped_command_gets_the_nearest_name():
    result = CliRunner().invoke(siding, ["stauts"])
    assert result.exit_code == 2
    assert "Did you mean 'status'?" in result.stderr
