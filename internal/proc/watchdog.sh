# Troupe's watchdog. Ends a host's processes and removes its folders, once the host has died.
# $1 is the start of the host's marks. Each line of input is the start of some folders' paths.
trap '' HUP INT TERM
host=$1
shift
while IFS= read -r prefix; do set -- "$@" "$prefix"; done

# A runtime that is not stuck sees its input end, and saves its logs.
sleep 1

# A process may fork while the others are being killed.
for _ in 1 2 3 4 5 6 7 8 9 10; do
  found=$(grep -ls "^Max file locks  *${host}[0-9]\{9\} " /proc/[0-9]*/limits)
  [ -n "$found" ] || break
  for file in $found; do
    pid=${file#/proc/}
    kill -KILL "${pid%/limits}"
  done
done

for prefix; do
  for folder in "$prefix"*; do
    if [ -f "$folder/cgroup.procs" ]; then
      rmdir "$folder" || { sleep 1; rmdir "$folder"; } # a cgroup, whose processes may still be exiting
    elif [ -O "$folder" ] && [ ! -L "$folder" ]; then
      chmod -R u+rwx "$folder"
      rm -rf "$folder"
    fi
  done
done
