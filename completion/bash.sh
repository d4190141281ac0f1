# shellcheck shell=bash
# Completion for perfrec and perfrecd. Verbs, flags and the kinds of their values all come from --help.

# _perfrec_offer PREFIX COMPGEN-OPTION...
_perfrec_offer() {
        mapfile -t COMPREPLY < <(compgen "${@:2}" -- "$1")
}

# _perfrec_value_of HELP FLAG: prints the name of the flag's value, and fails if it takes none.
_perfrec_value_of() {
        local line pattern='^  (-[[:alnum:]])?[, ]+(--[a-z0-9-]+) ([^ ]+)'

        while IFS= read -r line; do
                if [[ $line =~ $pattern && ($2 == "${BASH_REMATCH[1]}" || $2 == "${BASH_REMATCH[2]}") ]]; then
                        echo "${BASH_REMATCH[3]}"
                        return
                fi
        done <<<"$1"
        return 1
}

_perfrec_offer_paths() {
        compopt -o filenames 2>/dev/null
        _perfrec_offer "$@"
}

_perfrec() {
        local program=${1/#\~\//$HOME/} word=$2 flag=$3 help verbs value i

        COMPREPLY=()
        help=$("$program" --help 2>/dev/null) || return
        verbs=$(sed -n '/^Verbs/,$ s/^  \([a-z-]*\) .*/\1/p' <<<"$help")

        # Bash splits --flag=value into three words.
        [[ $word != = ]] || word=
        [[ $flag != = ]] || flag=${COMP_WORDS[COMP_CWORD - 2]}

        for ((i = 1; i < COMP_CWORD && ${#verbs} > 0; i++)); do
                if [[ ${COMP_WORDS[i]} == -* ]]; then
                        _perfrec_value_of "$help" "${COMP_WORDS[i]}" >/dev/null && ((i++))
                        [[ ${COMP_WORDS[i]} == = ]] && ((i++))
                else
                        help=$("$program" "${COMP_WORDS[i]}" --help 2>/dev/null) || return
                        verbs=
                fi
        done

        if [[ $flag == -* ]] && value=$(_perfrec_value_of "$help" "$flag"); then
                case $value in
                FILE | PATH) _perfrec_offer_paths "$word" -f ;;
                DIR) _perfrec_offer_paths "$word" -d ;;
                *) _perfrec_offer "$word" -W "$(tr '|' '\n' <<<"$value" | grep -x '[a-z][a-z0-9-]*')" ;;
                esac
        elif [[ $word == -* ]]; then
                _perfrec_offer "$word" -W "--help --version $(sed -n 's/^  ... \(--[a-z0-9-]*\).*/\1/p' <<<"$help")"
        elif [[ $verbs ]]; then
                _perfrec_offer "$word" -W "$verbs"
        elif [[ ${help%%$'\n'*} == *FILE*...* ]]; then
                _perfrec_offer_paths "$word" -f
        fi
}

complete -F _perfrec perfrec perfrecd
