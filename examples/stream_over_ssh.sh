#!/bin/bash
# Pipes a command on another host into a command here. ssh only starts the far end and brings it a
# key for this one stream; the data goes through Penstock. Fails if any stage does.
set -euo pipefail

usage() {
	cat >&2 <<'END'
usage: stream_over_ssh.sh [-a ADDRESS] [-p PORT] [-o OPTIONS] HOST PRODUCER CONSUMER

  stream_over_ssh.sh storage1 'zfs send tank@now' 'zfs recv backup/tank'

  -a ADDRESS   HOST's address on the fast network (the one that ssh reached)
  -p PORT      a free port there (7441)
  -o OPTIONS   for penstock cat

$PENSTOCK_SSH replaces "ssh", and $PENSTOCK_SERVER is the path of penstockd on HOST.
END
	exit 2
}

# Runs on HOST. Its input is the key, and then stays open for as long as the stream is wanted.
# shellcheck disable=SC2317 # sent as text
serve() {
	local program=$1 address=$2 port=$3 command=$4 key server producer
	set -eu
	[[ $address ]] || read -r _ _ address _ <<<"$SSH_CONNECTION"
	key_file=$(mktemp)
	trap 'rm -f "$key_file"' EXIT
	read -r key
	echo "$key" >"$key_file"

	exec 3> >(exec "$program" --listen "$address" --port "$port" --key "$key_file" stream=- 2>&1)
	server=$!
	setsid bash -o pipefail -c "$command" </dev/null >&3 3>&- &
	producer=$!
	{ read -r _ || kill -- "$server" "-$producer"; } <&0 >/dev/null 2>&1 3>&- &
	watcher=$!
	trap 'rm -f "$key_file"; kill "$watcher" 2>/dev/null || true' EXIT

	# The pipe stays open until the producer has succeeded, so a failure never looks like the end.
	if ! wait "$producer"; then
		echo "stream_over_ssh.sh: the producer failed" >&2
		kill "$server" 2>/dev/null || true
		wait "$server"
		exit 1
	fi
	exec 3>&-
	wait "$server"
}

# As one word for any POSIX shell.
quote() {
	printf "'%s' " "${1//\'/\'\\\'\'}"
}

address='' port=7441 options=''
while getopts a:p:o: flag; do
	case $flag in
	a) address=$OPTARG ;;
	p) port=$OPTARG ;;
	o) options=$OPTARG ;;
	*) usage ;;
	esac
done
shift $((OPTIND - 1))
(($# == 3)) || usage

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
penstock keygen "$scratch/key"
mkfifo "$scratch/input" "$scratch/log"

remote=
for word in bash -c "$(declare -f serve); serve \"\$@\"" serve "${PENSTOCK_SERVER:-penstockd}" \
	"$address" "$port" "$2"; do
	remote+=$(quote "$word")
done
read -ra ssh <<<"${PENSTOCK_SSH:-ssh}"
"${ssh[@]}" -T -- "$1" "$remote" <"$scratch/input" >"$scratch/log" &
far_end=$!
exec 3>"$scratch/input" 4<"$scratch/log"
cat "$scratch/key" >&3

status=1
while read -r line <&4; do
	if [[ $line =~ listening\ on\ ([^ ]+) ]]; then
		penstock cat "${BASH_REMATCH[1]}:/stream" -o "key=$scratch/key,$options" 3>&- |
			bash -o pipefail -c "$3" 3>&- && status=0
		break
	fi
	echo "$line" >&2
done

((status == 0)) || exec 3>&-
cat <&4 >&2
wait "$far_end" || status=1
exit "$status"
