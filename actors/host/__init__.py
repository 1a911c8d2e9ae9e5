"""The runtime of a real node: the only part of `actors` that uses the operating system.

os_runtime.py        assembles the other modules into a `Runtime`
config.py            finds and loads the settings
app_file.py          loads the user's app file
user_traceback.py    reduces a traceback to the user's frames
workspace.py         rejects a default workspace that holds the node's secrets
dotenv_file.py       parses `.env`
file_reader.py       reads a settings file or pipe, with a timeout
data_directory.py    the data directory, its lock and the generated API key
backup.py            backs up and restores the data directory
history_marker.py    the marker file of the history
database.py          the database on disk
database_process.py  the child processes through which `database.py` accesses it
memory_database.py   the simulator's in-memory database
sqlite.py            the SQLite operations that both databases share
commands.py          runs agents' commands
fork_server.py       starts each command's supervisor by a fork
supervisor.py        the parent process of each command, which ends its descendants
spawn.py             starts command and database processes
allocator.py         returns freed memory to the system
garbage_collector.py keeps the collector's pauses short
file_limits.py       raises the limit on open files
log.py               log lines, and escaping of control characters
journal.py           the file that `serve --journal` writes
background_writer.py the thread through which the log and the journal are written
assets.py            the dashboard's static files
"""
