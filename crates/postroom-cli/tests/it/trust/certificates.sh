# Makes certificates with the commands of the databases' manuals. A server's is NAME.crt, with NAME.key.
set -eu

cat > ca.cnf <<'END'
[ca]
default_ca = own
[own]
database = index.txt
default_md = sha256
default_crl_days = 30
END
new_key="-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
authority="basicConstraints=critical,CA:TRUE"
named="subjectAltName=DNS:localhost"

self_signed() { # NAME COMMON_NAME
    openssl req -new -x509 -days 30 $new_key -keyout "$1.key" -out "$1.crt" -subj "/CN=$2"
}

issue() { # NAME ISSUER COMMON_NAME EXTENSIONS [DAYS]
    openssl req -new $new_key -keyout "$1.key" -out "$1.csr" -subj "/CN=$3"
    printf '%b\n' "$4" > "$1.ext"
    # With no extensions, OpenSSL before 3.2 makes version 1.
    openssl x509 -req -in "$1.csr" -CA "$2.crt" -CAkey "$2.key" -CAcreateserial -days "${5:-30}" \
        ${4:+-extfile "$1.ext"} -out "$1.crt"
}

revocation_list() { # NAME ISSUER [REVOKED]
    : > index.txt
    own="-config ca.cnf -cert $2.crt -keyfile $2.key"
    if [ $# = 3 ]; then openssl ca $own -revoke "$3.crt"; fi
    openssl ca $own -gencrl ${dates:-} -out "$1.crl"
}

self_signed ca "own root"
self_signed system "public root"
self_signed impostor "own root"
self_signed alone localhost
openssl req -new -x509 -sha384 $new_key -keyout sha384.key -out sha384.crt -subj /CN=localhost

issue good ca server "$named"
issue public system server "$named"
issue forged impostor server "$named"
issue forged_old impostor localhost ""
issue expired ca server "$named" -1
issue for_clients ca server "$named\nextendedKeyUsage=clientAuth"
issue common_name ca localhost "basicConstraints=CA:FALSE"
issue other_name ca localhost "subjectAltName=DNS:elsewhere"
issue address ca server "subjectAltName=IP:127.0.0.1"
issue address_as_name ca 127.0.0.1 "$named"
issue also_authority ca localhost "$authority"
issue middle ca "own intermediate" "$authority"
issue chained middle server "$named"
cat middle.crt >> chained.crt
issue by_a_server good server "$named"
cat good.crt >> by_a_server.crt
issue client ca holder ""
issue foreign_client impostor holder ""
openssl pkcs8 -topk8 -nocrypt -in client.key -outform DER -out client.pk8
new_key="-nodes -newkey rsa:2048"
issue old ca localhost ""

revocation_list empty ca
revocation_list good ca good
revocation_list middle ca middle
revocation_list of_middle middle
revocation_list of_impostor impostor
dates="-crl_lastupdate 20200101000000Z -crl_nextupdate 20200201000000Z"
revocation_list stale ca
cat empty.crl of_middle.crl > both.crl
cat middle.crl of_middle.crl > both_without_middle.crl
cat system.crt ca.crt > bundle.crt
chmod 600 ./*.key client.pk8
