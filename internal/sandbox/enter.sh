# The first process in a bubblewrap sandbox. Usage: [PATH DEVICE:INODE]... -- COMMAND...

# bwrap follows symlinks, and another session may have swapped one in since the caller looked at a path.
while [[ $1 != -- ]]; do
	if [[ -e $1 ]]; then
		troupe_paths+=("$1")
		troupe_ids+=$2$'\n'
	fi
	shift 2
done
shift
if [[ $(PATH=/usr/bin:/bin exec stat -c %d:%i -- "${troupe_paths[@]}")$'\n' != "$troupe_ids" ]]; then
	echo "sandbox: an allowed path was replaced while the command started" >&2
	exit 126
fi

# The runtime passes on descriptors that are not the command's, such as other sessions' terminals. 7 is workflow's channel.
for troupe_fd in /proc/self/fd/*; do
	troupe_fd=${troupe_fd##*/}
	if ((troupe_fd > 2)) && [[ $troupe_fd != 7 || -z $DSH_SUBPROCESS_CONTROL ]]; then
		exec {troupe_fd}>&-
	fi
done

for troupe_name in "${!TROUPE_ENV_@}"; do
	export "${troupe_name#TROUPE_ENV_}=${!troupe_name}"
	unset "$troupe_name"
done

# This shell stays, to reap orphans, and says nothing about how the command ended. The other processes end with it.
# SIGTERM ends neither a first process nor an interactive shell, so a subshell stands between them.
exec {troupe_stderr}>&2 2>/dev/null
(
	"$@" 2>&"$troupe_stderr" {troupe_stderr}>&-
	exit
)
exit
