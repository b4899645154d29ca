#!/usr/bin/env bash
# Makes a Debian server into a hub, upgrades one, or rebuilds one from a backup; see docs/hub.md.
# NAME is the name or address at which units reach it. Run it as often as you like.
set -euo pipefail
# shellcheck source=deploy/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=deploy/hub/program.sh
. "$checkout/deploy/hub/program.sh"
# shellcheck source=deploy/hub/servers.sh
. "$checkout/deploy/hub/servers.sh"

usage() {
    echo "usage: sudo $0 NAME [--owner PERSON] [--restore BACKUP]" >&2
    echo "NAME is like hub.example.org or 192.168.1.20, and may be left out once the hub has one." >&2
    exit 2
}

name='' owner=${SUDO_USER:-owner} restoring=''
while (($#)); do
    if [[ $1 == --owner && ${2:-} ]]; then
        owner=$2 && shift
    elif [[ $1 == --restore && ${2:-} ]]; then
        restoring=$(realpath -e -- "$2")
        shift
    elif [[ $1 == -* || $name ]]; then
        usage
    else
        name=$1
    fi
    shift
done
((EUID == 0)) || die "Run this with sudo."
if [[ $restoring ]]; then
    tar -tf "$restoring" hub.db etc/arud-hub/hub.yaml &>/dev/null ||
        die "$restoring is damaged, or is not one of the backups in /var/backups/arud-hub."
    name=${name:-$(tar -xOf "$restoring" etc/arud-hub/name 2>/dev/null || true)}
fi
name=${name:-$(cat /etc/arud-hub/name 2>/dev/null || true)}
name=${name,,} && name=${name#*://} && name=${name%[/.]}
[[ $name =~ ^[a-z0-9][a-z0-9-]{0,62}(\.[a-z0-9][a-z0-9-]{0,62})*$ ]] || usage
octet='(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])'
[[ $name == *[^0-9.]* || $name =~ ^($octet\.){3}$octet$ ]] || usage
[[ -d /run/systemd/system ]] || die "A hub needs a system that runs systemd."
check_broker_is_free
[[ $restoring ]] || "$checkout/deploy/hub/certificates" --fits "$name"
cd /

begin
install_packages python3-venv libsndfile1 tzdata mosquitto openssl ca-certificates iproute2 procps
add_user arud-hub
install -d -m 750 -g arud-hub /etc/arud-hub
install -d -m 750 -o arud-hub -g arud-hub /var/lib/arud-hub

new_release /opt/arud-hub-releases
trap clean_up EXIT
build_release hub
cp -r "$checkout/deploy/hub" "$release/tools"
chmod -R a+rX,go-w "$release/tools"
if [[ $restoring ]]; then
    restore "$restoring"
else
    prepare
fi
switch_over

install_command
add_first_owner
install -m 644 "$checkout"/deploy/hub/arud-hub-*.{service,timer,path} /etc/systemd/system
"$tools/certificates" --first
set_up_pages
"$tools/certificates" || true # it has said what is wrong, and tries again twice a day
set_up_broker
systemctl enable --quiet --now arud-hub-{backup,certificates}.timer arud-hub-logins.path
[[ $backup ]] || "$tools/backup" >/dev/null

echo
echo "The hub is running. $about_pages"
[[ ! $about_owner ]] || echo "$about_owner"
echo "Add a unit with: sudo arud hub add-unit marsh-01 --site 'Montezuma Marsh' --location 42.99,-76.77"
echo "Backups go to /var/backups/arud-hub each day. Keep a copy of one on another machine."
