# shellcheck shell=bash
# Completion for penstockd. The flags come from its --help.

_penstockd() {
	local words
	case $3 in
	--transport) words='auto rdma tcp' ;;
	*) [[ $2 == -* ]] && words=$("$1" --help | grep -oE -- '--[a-z]+') ;;
	esac
	mapfile -t COMPREPLY < <(compgen -W "${words-}" -- "$2")
}

complete -o default -F _penstockd penstockd
