#!/bin/sh
# An agent in the format "events". A word in the prompt says what it does. It keeps what it reads in the file "ledger".
say() { echo '{"type":"model.delta","payload":{"delta":"'"$1"'"}}'; }
while read -r line; do
	printf '%s\n' "$line" >>ledger
	echo $$ >pid
	# Only the kind and the text count, since a random id can hold any word.
	item=${line%%'"history"'*}
	kind=${item#*'"kind":"'} text=${item#*'"text":"'}
	case ${kind%%'"'*}:${text%%'"'*} in
	answer:*) say "answered" ;;
	cancel:*) echo '{"type":"turn.canceled"}' && continue ;;
	*CRASH*) say "half" && exit 3 ;;
	*ONCE*) say "once" && exit 0 ;;
	*LAST*) echo '{"type":"turn.completed"}' && sleep 0.5 && exit 0 ;;
	*DEAF*) sh -c 'echo $$ >grandchild; exec sleep 600' & say "working" && wait ;;
	*GATE*) say "working" && until [ -e gate ]; do sleep 0.05; done ;;
	*WAIT*) say "working" && continue ;;
	*ENV*) say "settings: $(env | grep -c ^AGENTFOLD_)" ;;
	*ASK*) echo '{"type":"action.required","actionId":"a","payload":{"durable":true}}' && echo '{"type":"turn.suspended"}' && continue ;;
	*) say "ok" ;;
	esac
	echo '{"type":"turn.completed"}'
done
