# Bash completion for tapwitness. Verbs and flags are read from --help.
# shellcheck shell=bash

# Adds what compgen makes of its arguments to the replies.
_tapwitness_offer() {
	mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "$@")
}

_tapwitness_files() {
	compopt -o filenames 2>/dev/null
	_tapwitness_offer "$@"
}

_tapwitness() {
	local program=$1 current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
	local verb='' verbs help shape word i
	COMPREPLY=()

	# sbin is not on a user's PATH, though "sudo tapwitness" works.
	type -P -- "$program" >/dev/null || program=/usr/sbin/tapwitness
	verbs=$("$program" --help 2>/dev/null |
		LC_ALL=C sed -nE 's/^  ([a-z][a-z -]*[a-z]) *[A-Z].*/\1/p')

	# Bash splits --flag=value into three words.
	if [[ $current == = ]]; then
		current=''
	elif [[ $previous == = ]]; then
		previous=${COMP_WORDS[COMP_CWORD - 2]}
	fi

	for ((i = 1; i < COMP_CWORD; i++)); do
		word=${COMP_WORDS[i]}
		case $word in
		--)
			if ((i + 1 == COMP_CWORD)); then
				_tapwitness_offer -c -- "$current"
			else
				_tapwitness_files -f -- "$current"
			fi
			return
			;;
		--config | --state)
			[[ ${COMP_WORDS[i + 1]} == = ]] && ((i++))
			((i++))
			;;
		-*) ;;
		*) grep -qxF -- "$verb" <<<"$verbs" || verb+=${verb:+ }$word ;;
		esac
	done

	if grep -qxF -- "$verb" <<<"$verbs"; then
		# shellcheck disable=SC2086 # a verb may be two words
		help=$("$program" $verb --help 2>/dev/null)
	else
		help=$'  --config FILE\n  --state DIR\n  --help\n  --version'
	fi

	if [[ $previous =~ ^--[a-z-]+$ ]]; then
		shape=$(sed -nE "s/^  $previous ([^ ]+).*/\1/p" <<<"$help")
	fi
	case $shape in
	'') ;;
	DIR) _tapwitness_files -d -- "$current" ;;
	*FILE* | *PATH* | PUB) _tapwitness_files -f -- "$current" ;;
	IF*) _tapwitness_offer -W "$(command ls /sys/class/net 2>/dev/null)" -- "$current" ;;
	*[[:upper:]]*) ;;
	*) _tapwitness_offer -W "${shape//|/ }" -- "$current" ;;
	esac
	[[ $shape ]] && return

	if [[ $current == -* ]]; then
		_tapwitness_offer -W "$(sed -nE 's/^  (--[a-z-]+).*/\1/p' <<<"$help")" -- "$current"
	elif [[ $help != Usage:* ]]; then
		_tapwitness_offer -W "$(awk -v first="$verb" \
			'first == "" && !seen[$1]++ { print $1 } $1 == first { print $2 }' \
			<<<"$verbs")" -- "$current"
	elif [[ ${help%%$'\n'*} =~ FILE|RUN ]]; then
		_tapwitness_files -f -- "$current"
	fi
}

complete -F _tapwitness tapwitness
