# The part of install-hub.sh that sets up Mosquitto and nginx. It keeps what people have changed.
# shellcheck shell=bash disable=SC2034,SC2154

broker=/etc/mosquitto
drop_in=/etc/systemd/system/mosquitto.service.d/arud-hub.conf
site=/etc/nginx/sites-enabled/with-arud-hub # nginx reads it late, so that other sites come first

is_broker_ours() {
    grep -qs "^acl_file $broker/arud.acl" "$broker/mosquitto.conf"
}

check_broker_is_free() {
    [[ -e $broker/mosquitto.conf && ! $restoring ]] && ! is_broker_ours || return 0
    if [[ $(dpkg --verify mosquitto) == *mosquitto.conf* || $(compgen -G "$broker/conf.d/*.conf") ]]; then
        die "Mosquitto has settings of its own in $broker, which this would replace. Use another" \
            "machine, or to give them up: sudo cp $checkout/deploy/mosquitto.conf $broker"
    fi
}

# Nothing, if it is the usual one.
tls_port() {
    awk '$1 == "listener" { port = $2 } $1 == "certfile" { if (port != 8883) print port; exit }' \
        "$broker/mosquitto.conf"
}

# add_login NAME PASSWORD_FILE, unless it has one.
add_login() {
    grep -q "^$1:" "$broker/passwords" && return
    [[ -s $2 ]] || (umask 077 && openssl rand -hex 16 >"$2")
    # Through a file, since anyone on the machine can see a command's arguments.
    (umask 077 && echo "$1:$(<"$2")" >"$release/login")
    mosquitto_passwd -U "$release/login"
    cat "$release/login" >>"$broker/passwords"
    rm "$release/login"
}

set_up_broker() {
    local verb=reload-or-restart
    [[ -e $broker/passwords ]] || install -m 600 -o mosquitto /dev/null "$broker/passwords"
    add_login hub /etc/arud-hub/broker-password
    add_login reader /etc/arud-hub/reader-password

    [[ -e $broker/arud.acl ]] || install -m 644 "$checkout/deploy/mosquitto.acl" "$broker/arud.acl"
    # Each rule that the file lacks, under its user.
    awk 'NR == FNR { if ($1 == "user") had_for = $2; had[$1 == "topic" ? had_for $0 : $0]; next }
         $1 == "user" { user = $2 }
         $1 == "pattern" && !($0 in had) { print "\n" $0 }
         $1 == "topic" && !(user $0 in had) { print "\nuser " user "\n" $0 }' \
        "$broker/arud.acl" "$checkout/deploy/mosquitto.acl" >"$release/rules"
    cat "$release/rules" >>"$broker/arud.acl"

    is_broker_ours || install -m 644 "$checkout/deploy/mosquitto.conf" "$broker"
    # A reload may open no new port.
    [[ -e $drop_in && ! $restoring ]] || verb=restart
    install -D -m 644 "$checkout/deploy/hub/mosquitto-logins.conf" "$drop_in"
    systemctl daemon-reload
    systemctl enable --quiet mosquitto
    systemctl "$verb" mosquitto
}

set_up_pages() {
    local others
    about_pages="The web server that was here is unchanged, and should pass https://$name to http://$address."
    others=$(ss -Hltnp '( sport = 80 or sport = 443 )' | grep -v '"nginx"' || true)
    [[ ! $others ]] || return 0
    install_packages nginx certbot python3-certbot-nginx
    nginx -qt || return 0
    rm -f "$site"
    others=$(nginx -T 2>/dev/null | grep -E "^[^#]*proxy_pass http://(localhost|127.0.0.1):${address##*:}\b" || true)
    [[ ! $others ]] || return 0
    sed "s/NAME/$name/; s/ADDRESS/$address/" "$checkout/deploy/hub/nginx.conf" >"$site"
    if ! others=$(nginx -t 2>&1) || [[ $others == *"conflicting server name \"$name\""*:443* ]]; then
        rm "$site"
    else
        about_pages="Its pages are at https://$name"
    fi
    systemctl enable --quiet nginx
    systemctl reload-or-restart nginx
}
