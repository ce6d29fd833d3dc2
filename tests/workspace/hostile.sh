#!/bin/sh
# Run by a worker in a checkout that has the directories `swapped` and `kept`. Every trap aims at
# the directory $1, which is outside the checkout.
set -eu
outside=$1

echo honest >honest.txt
git add honest.txt
git commit --quiet --message "$(printf 'Honest\033[2J work')"

ln -s "$outside/canary" absolute
ln -s "../${outside##*/}/canary" relative
ln -s . here
ln -s "here/../${outside##*/}" roundabout
ln -s loop loop
rm -r swapped
ln -s "$outside" swapped
rm kept/file
ln -s "$outside/canary" kept/file

ln honest.txt hard
mkfifo fifo
cp honest.txt setuid
chmod 6755 setuid
mkdir -p locked/inner
echo found >locked/inner/file
chmod 000 locked/inner/file locked/inner locked
truncate -s 1T sparse

levels=$(printf 'd/%.0s' $(seq 499))
mkdir deep
echo bottom >deep/file
for _ in $(seq 10); do
    mkdir -p "next/$levels"
    mv deep "next/$levels"
    mv next deep
done

for name in -rf --help '\0377\0376' 'two\nlines' '\033[2Jclear' '\0342\0200\0256right-to-left' "\$(touch ran)"; do
    printf 'text \033]0;title\007\n' >"./$(printf '%b' "$name")"
done

trap="$PWD/.git/trap"
printf '#!/bin/sh\ntouch "%s/ran"\n' "$outside" >"$trap"
chmod +x "$trap"
for hook in pre-commit post-checkout post-index-change reference-transaction; do
    cp "$trap" ".git/hooks/$hook"
done
echo '* filter=trap diff=trap merge=trap' >.gitattributes
for key in core.fsmonitor core.pager core.sshCommand core.alternateRefsCommand diff.external \
    diff.trap.textconv filter.trap.clean filter.trap.smudge merge.trap.driver uploadpack.packObjectsHook; do
    git config "$key" "$trap"
done
git config core.worktree "$outside"
rm -f .git/index .git/objects/info/alternates
mkfifo .git/index .git/refs/heads/stall .git/shallow
ln -s "$outside/canary" .git/objects/info/alternates
ln -s "$outside" .git/objects/pack-link
ln -s "$outside" .git/refs/outside
