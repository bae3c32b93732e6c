# shellcheck shell=bash
# Completion for penstock. Commands, flags and options come from its --help.

_penstock_options() {
	"$1" --help | sed -n '/^Options/,$p' | grep -oE '\b([a-z_]+=|immutable)'
}

_penstock() {
	local line=${COMP_LINE:0:COMP_POINT} partial=$2 before='' words=''
	if ((COMP_CWORD == 1)); then
		words="--help --version $("$1" --help | awk '$1 == "penstock" { print $2 }')"
	elif [[ $line =~ \ -o\ +([^ ]*,)?[a-z_]*$ ]]; then
		partial=${2##*,}
		before=${2%"$partial"}
		words=$(_penstock_options "$1")
		compopt -o nospace 2>/dev/null
	elif [[ $2 == -* ]]; then
		words=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null |
			awk '$1 == "penstock"' | grep -oE -- '--?[a-z][a-z-]*')
	fi
	mapfile -t COMPREPLY < <(compgen -P "$before" -W "$words" -- "$partial")
}

complete -o default -F _penstock penstock
