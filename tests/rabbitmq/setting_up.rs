//! Addresses, TLS, passwords, and what is refused.

use serde_json::json;
use sortyard_harness::{
    Run, Setup,
    services::{RabbitMq, Redis},
    sortyard,
};

use crate::{alone, vhost};

fn assert_no_password(text: &str) {
    for password in [RabbitMq::PASSWORD, Redis::PASSWORD, "wrong-pass"] {
        assert!(!text.contains(password), "{text}");
    }
}

fn on(rabbitmq: &str, redis: &str) -> Setup {
    Setup::new("[queues.jobs]").args(&["--log-level", "debug", "--rabbitmq", rabbitmq, "--redis", redis])
}

#[test]
fn both_services_are_reached_over_tls_and_only_if_trusted() {
    let (vhost, node, redis) = (vhost(), RabbitMq::shared(), Redis::shared());
    let [of_node, of_redis] = [node.certificate(), redis.certificate()].map(|it| std::fs::read_to_string(it).unwrap());
    let trusting = |pem: &str| {
        on(&node.tls_url_of(&vhost.name), &redis.tls_url()).file("trusted.pem", pem).env("SSL_CERT_FILE", "trusted.pem")
    };
    for (pem, refused) in [(&of_redis, "RabbitMQ cannot be reached"), (&of_node, "Redis cannot be reached")] {
        let refusal = trusting(pem).refusal();
        assert!(refusal.contains(refused) && refusal.contains("certificate"), "{refusal}");
        assert_no_password(&refusal);
    }
    let gateway = trusting(&(of_node + &of_redis)).start();
    gateway.send("jobs", "id=1", "work").ok();
    assert_eq!(gateway.next("jobs")["body"], "work");
    assert_no_password(&gateway.log());
}

#[test]
fn the_file_takes_several_addresses_and_a_bad_one_is_passed_over() {
    let (vhost, redis) = (vhost(), Redis::shared().url());
    let wrong = |url: &str| url.replace(RabbitMq::PASSWORD, "wrong-pass").replace(Redis::PASSWORD, "wrong-pass");
    let config = format!(
        "rabbitmq = ['{}', {{ env = 'NODE' }}]\nredis = ['{}', '{redis}']\n[queues.jobs]",
        wrong(&vhost.url),
        wrong(&redis)
    );
    let mut gateway = Setup::new(&config).env("NODE", &vhost.url).args(&["--log-level", "debug"]).start();
    gateway.send("jobs", "id=1", "work").ok();
    assert!(gateway.stop().success());
    assert!(!gateway.data().exists());
    assert_no_password(&gateway.log());
}

#[test]
fn a_bad_address_is_explained_without_its_password() {
    let (vhost, redis) = (vhost(), Redis::shared().url());
    let node = &vhost.url;
    let cases = [
        (node.replace(RabbitMq::PASSWORD, "wrong-pass"), redis.clone(), "ACCESS_REFUSED"),
        (node.clone(), redis.replace(Redis::PASSWORD, "wrong-pass"), "Redis cannot be reached"),
        (node.replace("amqp://", ""), redis.clone(), "amqp://user:password@host"),
        (node.replace("127.0.0.1", "["), redis.clone(), "--rabbitmq: not a URL"),
        (redis.clone(), redis.clone(), "amqp://user:password@host"),
        (node.clone(), node.clone(), "redis://:password@host"),
        (format!("{node},{node}-2"), redis.clone(), "the same vhost"),
        (node.clone(), String::new(), "go together"),
    ];
    for (node, redis, cause) in cases {
        let refusal = on(&node, &redis).refusal();
        assert!(refusal.contains(cause), "{cause}: {refusal}");
        assert_no_password(&refusal);
    }
    let help = sortyard().args(["serve", "--help"]).env("SORTYARD_RABBITMQ", node).env("SORTYARD_REDIS", redis).run();
    assert_no_password(&help.ok());
}

pub fn assert_refused_if_it_could_forget(redis: &Redis) {
    let vhost = vhost();
    let settings = [
        ("appendfsync", "everysec", "always"),
        ("maxmemory-policy", "allkeys-lru", "noeviction"),
        ("appendonly", "no", "yes"),
    ];
    for (name, bad, good) in settings {
        assert_eq!(redis.command(&["CONFIG", "SET", name, bad]), "OK");
        assert!(on(&vhost.url, &redis.url()).refusal().contains(&format!("set `{name} {good}`")));
        redis.command(&["CONFIG", "SET", name, good]);
    }
}

#[test]
fn a_redis_that_could_forget_is_refused() {
    assert_refused_if_it_could_forget(&Redis::start());
}

#[test]
fn retention_and_backups_are_unsupported() {
    let gateway = alone("");
    assert!(
        gateway.put("/v1/queues/jobs", json!({"retain": {"for": "1h"}})).fails(501, "unsupported").contains("retain")
    );
    gateway.get("/v1/queues/jobs").fails(404, "not_found");
    gateway.get("/v1/backup").fails(501, "unsupported");
}
