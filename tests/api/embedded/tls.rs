use reqwest::{Certificate, Version, blocking::ClientBuilder};
use sortyard_harness::{Client, Gateway, Identity, Setup, wait_for};

const CONFIG: &str = "tls = { cert = 'cert.pem', key = 'key.pem' }\n[queues.q]";

fn publish_with(client: ClientBuilder, gateway: &Gateway) -> Version {
    let url = format!("{}/v1/queues/q/messages", gateway.url());
    let response = client.no_proxy().build().unwrap().post(url).body(vec![b'a'; 3 << 20]).send().unwrap();
    response.error_for_status().unwrap().version()
}

#[test]
fn both_versions_of_http_are_served_with_and_without_tls() {
    let identity = Identity::generate();
    let gateway = Setup::new(CONFIG).identity(&identity).start();
    let trusting = || ClientBuilder::new().tls_certs_only([Certificate::from_pem(identity.cert.as_bytes()).unwrap()]);
    assert_eq!(publish_with(trusting(), &gateway), Version::HTTP_2);
    assert_eq!(publish_with(trusting().http1_only(), &gateway), Version::HTTP_11);
    assert!(gateway.take("q", 2).iter().all(|message| message["body"].as_str().unwrap().len() == 3 << 20));
    assert!(Client::new(&gateway.url().replace("https", "http"), None).request("GET", "/healthz").send().is_err());

    let plain = Gateway::start("[queues.q]");
    assert_eq!(publish_with(ClientBuilder::new().http2_prior_knowledge(), &plain), Version::HTTP_2);
}

#[test]
fn a_renewed_certificate_is_taken_up_and_a_broken_one_is_not() {
    let (old, Identity { cert, key, .. }) = (Identity::generate(), Identity::generate());
    let gateway = Setup::new(CONFIG).identity(&old).start();
    let connects =
        |cert: &str| Client::new(gateway.url(), Some(cert.as_bytes())).request("GET", "/healthz").send().is_ok();
    std::fs::write(gateway.folder().join("cert.pem"), &cert).unwrap();
    gateway.wait_for_log("could not reload");
    assert!(connects(&old.cert));
    std::fs::write(gateway.folder().join("key.pem"), key).unwrap();
    wait_for("the new certificate", || connects(&cert).then_some(()));
}

#[test]
fn unusable_files_stop_the_start() {
    let (Identity { cert, key, .. }, other_key) = (Identity::generate(), Identity::generate().key);
    assert!(Setup::new(CONFIG).refusal().contains("tls.cert: cannot read"));
    for (cert, key, cause) in
        [(&key, &key, "no certificate"), (&cert, &cert, "no unencrypted private key"), (&cert, &other_key, "together")]
    {
        let refusal = Setup::new(CONFIG).file("cert.pem", cert).file("key.pem", key).refusal();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
