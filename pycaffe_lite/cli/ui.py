"""pycaffe-lite ui"""

from pycaffe_lite.cli.command import BaseCommand, argument, flag
from pycaffe_lite.cli.parsing import UsageError

_HIGHEST_PORT = 65535


class Command(BaseCommand):
    """Prune and quantise models on a web page, which only this computer can reach.

      pycaffe-lite ui my_project

    The page reads nothing outside the folder, and keeps its results in pycaffe-lite-runs there. Ctrl+C ends it.
    """

    folder: str = argument("The folder that holds the models and their data.", ".")
    port: int = flag("The port to listen on. 0 takes a free one.", 0, minimum=0)
    browser: bool = flag("Open the page in the default browser.", True)

    def run(self) -> None:
        import threading
        import webbrowser

        from pycaffe_lite.extras import require

        if self.port > _HIGHEST_PORT:
            raise UsageError(f"--port={self.port}: give at most {_HIGHEST_PORT}.")
        for module in "flask", "waitress":
            require(module, "ui")
        from pycaffe_lite.web.app import listening

        with listening(self.folder, self.port, self.threads) as (server, address):
            print(f"The page is at {address}\nPress Ctrl+C to end it.", flush=True)
            if self.browser:  # Some browsers hold the call until they close.
                threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
            server.run()
