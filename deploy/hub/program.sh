# The part of install-hub.sh that puts the hub itself in place, and goes back if that fails.
# shellcheck shell=bash disable=SC2034,SC2154

current=/opt/arud-hub
tools=$current/tools
config=/etc/arud-hub/hub.yaml
backup='' previous='' is_switching='' is_migrated='' about_owner=''

as_hub() {
    HOME=/var/lib/arud-hub setpriv --reuid arud-hub --regid arud-hub --init-groups "$@"
}

chore() {
    as_hub "$release/bin/python" "$release/tools/chores.py" "$@"
}

# Where the service's own process serves its pages. It does so once all else has started.
hub_address() {
    local pid
    pid=$(systemctl show --value -p MainPID arud-hub)
    ss -Hltnp | awk -v pid="pid=$pid," '
        index($0, pid) { sub(/^(0\.0\.0\.0|\*)/, "127.0.0.1", $4); sub(/^\[::\]/, "[::1]", $4)
                         print $4; exit }'
}

prepare() {
    local port=8080 copy=/var/lib/arud-hub/trial.db
    if [[ ! -e $config ]]; then
        while [[ $(ss -Hltn "sport = $port") ]]; do ((port++)); done
        (umask 027 && openssl rand -hex 16 >/etc/arud-hub/broker-password)
        chgrp arud-hub /etc/arud-hub/broker-password
        sed "s/^  port: 8080/  port: $port/; s|# hub_url: [^ ]*|hub_url: https://$name|" \
            "$checkout/config/hub.yaml" | install -m 640 -g arud-hub /dev/stdin "$config"
    elif [[ -e $current ]]; then
        echo "Trying the new release on a copy of the database."
        rm -f "$copy"{,-wal,-shm}
        as_hub "$release/bin/arud" hub -c "$config" backup "$copy" >/dev/null
        chore try "$copy"
        rm -f "$copy"{,-wal,-shm}
        is_switching=yes
        systemctl stop arud-hub
        backup=$("$release/tools/backup" before-upgrade)
        echo "Backed up to $backup."
    fi
}

restore() {
    local database
    if [[ -e $current ]]; then
        is_switching=yes
        systemctl stop arud-hub
        backup=$("$release/tools/backup" before-restore) ||
            echo "Carrying on. The database that is here will be set aside, not deleted." >&2
    fi
    tar -xf "$1" -C / --exclude 'etc/systemd/*' etc
    "$release/tools/certificates" --fits "$name"
    database=$(sed -En 's|^database: *"?postgresql://arud-hub@/(\w+).*|\1|p' "$config")
    if [[ $database ]]; then
        install_packages postgresql
        runuser -u postgres -- createuser arud-hub 2>/dev/null || true
        runuser -u postgres -- createdb -O arud-hub "$database" 2>/dev/null || true
    fi
    is_migrated=yes
    restore_database "$1" "$release"
}

# restore_database BACKUP RELEASE
restore_database() {
    local copy=/var/lib/arud-hub/restoring.db
    tar -xOf "$1" hub.db | as_hub tee "$copy" >/dev/null &&
        chore set-aside &&
        TMPDIR=/var/lib/arud-hub as_hub "$2/bin/arud" hub -c "$config" restore "$copy" >/dev/null
}

switch_over() {
    local port
    if [[ -d $current && ! -L $current ]]; then # as 0.1.0 was installed
        mv -T "$current" "$(dirname "$release")/release-0.1.0"
        point "$current" "$(dirname "$release")/release-0.1.0"
    fi
    previous=$(readlink "$current" || true)
    usermod --home /var/lib/arud-hub arud-hub &>/dev/null || true # unless it has other processes

    port=$(tls_port)
    grep -qi '^units:' "$config" || cat >>"$config" <<EOF

# What goes into each unit's file, and where the hub lists their logins.
units:
  broker_url: mqtts://$name${port:+:$port}
  authority_file: /etc/arud-hub/authority.pem
  logins_file: /var/lib/arud-hub/broker-logins
EOF
    if [[ -e /etc/arud-hub/name ]]; then
        sed -Ei "s#^( *(broker|hub)_url: \w+://)$(</etc/arud-hub/name)([: /]|\$)#\1$name\3#" "$config"
    fi

    is_migrated=yes
    chore migrate
    point "$current" "$release"
    install -m 644 "$checkout/deploy/arud-hub.service" /etc/systemd/system
    systemctl daemon-reload
    systemctl enable --quiet arud-hub
    systemctl restart arud-hub
    for _ in {1..180}; do
        address=$(hub_address)
        [[ $address || $(systemctl show --value -p NRestarts arud-hub) != 0 ]] && break
        sleep 1
    done
    [[ $address ]] || die "$(journalctl -u arud-hub -n 8 -o cat)"$'\n'"The new hub did not start."
    is_switching=''
    echo "$name" >/etc/arud-hub/name
}

go_back() {
    systemctl stop arud-hub
    [[ $previous ]] && point "$current" "$previous"
    [[ $backup ]] && tar -xf "$backup" -C / etc
    if [[ $is_migrated ]] && ! restore_database "$backup" "$current"; then
        die "The earlier hub could not be put back. Mend the cause, and use --restore $backup"
    fi
    systemctl daemon-reload
    systemctl start arud-hub
}

clean_up() {
    local said
    set +e
    trap '' HUP INT PIPE # it must finish even if the terminal has gone
    if [[ $is_switching ]]; then
        said=$(go_back 2>&1) && said="The earlier hub has been started again, as it was."
        echo "$said" >&2
    fi
    rm -f /var/lib/arud-hub/{trial,restoring}.db{,-wal,-shm}
    remove_other_releases "$current"
}

add_first_owner() {
    local add=("$release/bin/arud" hub -c "$config" user add --role owner -- "$owner") people
    local file=/etc/arud-hub/first-password
    people=$(chore count-people)
    ((people == 0)) || return 0
    about_owner="Sign in as $owner."
    if [[ -t 0 ]]; then
        echo "Choose the password with which $owner will sign in to the pages."
        for _ in 1 2 3; do as_hub "${add[@]}" >/dev/null && return; done
    fi
    (umask 077 && openssl rand -hex 12 >"$file")
    as_hub "${add[@]}" <"$file" >/dev/null
    about_owner+=" For the password, run: sudo cat $file"
}
