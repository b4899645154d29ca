#!/usr/bin/env bash
# Installs or upgrades arud as a service on Raspberry Pi OS or Debian. Run it as often as you like.
# FILE is the unit's file from `arud hub add-unit`. An upgrade needs none.
# It keeps the settings, the records and the running models; --new-model takes this release's.
set -euo pipefail
# shellcheck source=deploy/common.sh
. "$(dirname "$0")/common.sh"
current=/opt/arud/current
config=/etc/arud/arud.yaml

file='' keeps_models=''
[[ -e $current ]] && keeps_models=yes
for word in "$@"; do
    if [[ $word == --new-model ]]; then
        keeps_models=''
    elif [[ $word == -* || $file ]]; then
        echo "usage: sudo $0 [FILE] [--new-model]" >&2 && exit 2
    else
        file=$word
    fi
done
[[ ! $file || -f $file ]] || die "There is no file $file. If its name has spaces, put it in quotes."

begin
install_packages python3-venv gcc libc6-dev pkg-config libsystemd-dev libportaudio2 \
    libsndfile1 alsa-utils procps tzdata
add_user arud
# The settings may hold a password, so only root and the service can read them.
install -d -m 750 -g arud /etc/arud
[[ -e $config ]] || install -m 640 -g arud "$checkout/config/arud.yaml" "$config"

start_service() {
    local pid
    [[ -d /run/systemd/system ]] || return 0
    systemctl daemon-reload && systemctl restart arud || return
    # The service reports that it is ready before it has processed any audio.
    pid=$(systemctl show --value -p MainPID arud)
    sleep 10
    [[ $pid != 0 && $(systemctl show --value -p MainPID arud) == "$pid" ]]
}

# After a failure, restores the previous release, its service files and its settings.
roll_back() {
    set +e
    trap '' HUP INT PIPE # it must finish even if the terminal has closed
    [[ ! -e $release/before.yaml ]] || cp "$release/before.yaml" "$config"
    if [[ $current -ef $release ]]; then
        point "$current" "$previous"
        rm -f /etc/systemd/system/{arud,arud-setup}.service
        cp -t /etc/systemd/system "$release"/previous-services/*
        if start_service; then
            echo "The previous release is running again, with its settings and records." >&2
        else
            echo "The previous release is restored, but did not start. See: journalctl -u arud" >&2
        fi
    fi
    rm -rf "$release"
}

previous=$(realpath -qe "$current" || true)
new_release /opt/arud
trap roll_back EXIT
build_release systemd
arud=$release/bin/arud
if [[ $file ]]; then
    install -m 600 "$config" "$release/before.yaml"
    "$arud" setup --no-restart "$file"
fi

# A new model in mid-season would look like a change in the birds.
if [[ $keeps_models ]]; then
    shipped=$(echo "$release"/lib/python3*/site-packages/arud_models)
    # By name, since their directory differs between releases.
    for model in "$shipped"/*.{tflite,json,npz}; do
        find "$previous"/lib/python3*/site-packages/arud* -name "${model##*/}" -exec cp {} "$model" \;
    done
fi

# The tagger is not ours to ship. The unit runs without it, so a failure stops nothing.
yamnet=$current/share/arud/yamnet.tflite
[[ -e $checkout/yamnet.tflite ]] && yamnet=$checkout/yamnet.tflite
{ [[ -e $yamnet ]] && "$arud" tag --install "$yamnet"; } || "$arud" tag --install ||
    echo "Carrying on with no tagger: minutes get no tags, and clips are refused." >&2

# Nor is the second stage. It changes the counts, so an upgrade keeps what the unit had.
if [[ $keeps_models ]]; then
    mkdir -p "$release/share/arud"
    find "$current/share/arud/" -maxdepth 1 \( -name 'nighthawk*' -o -name 'birdnet*' \) \
        -exec cp -rt "$release/share/arud" {} + 2>/dev/null || true
    [[ -e $release/share/arud/nighthawk.tflite || -e $release/share/arud/birdnet.tflite ]] ||
        echo "This unit has no second stage. Between seasons, add it with: sudo $0 --new-model" >&2
else
    for name in $("$release/bin/python" -Im arud.unit.second_stages "$config"); do
        copy=$(find "$checkout" -maxdepth 1 \( -iname "$name*.whl" -o -iname "$name*.zip" \) -print -quit)
        "$arud" detect --install "${copy:-$name}" ||
            echo "Carrying on without $name. Later, run: sudo arud detect --install $name" >&2
    done
fi

"$arud" check -c "$config" --only model
"$arud" check -c "$config" --only journal

if [[ $previous ]]; then
    mkdir "$release/previous-services"
    find /etc/systemd/system -maxdepth 1 \( -name arud.service -o -name arud-setup.service \) \
        -exec cp -t "$release/previous-services" {} +
else
    trap - EXIT # there is nothing to roll back to
fi
point "$current" "$release"
grep -qi '^mqtt:' "$config" || "$arud" setup --no-restart || true # its file may be on the boot drive
install_command
install -m 644 "$checkout"/deploy/{arud,arud-setup}.service /etc/systemd/system
systemctl enable --quiet arud arud-setup
sync
start_service || die "$(journalctl -u arud -n 8 -o cat)"$'\n'"The new release did not start."
trap - EXIT
rm -rf "$release"/{before.yaml,previous-services}
remove_other_releases "$current"
if ! grep -qi '^mqtt:' "$config"; then
    echo "arud is installed, and has no hub yet. Give it its file with: sudo arud setup FILE"
    echo "Or edit $config, then: sudo systemctl restart arud"
elif "$arud" check --only broker; then
    echo "arud is installed, and reaches its hub. Try the microphone with: sudo arud check"
else
    echo "arud is installed, but cannot reach its hub yet. It keeps its records, and keeps trying."
fi
