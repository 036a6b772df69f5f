//! `tenon pull` with a hub, a proxy, a repository or a cache that is not as it should be.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc;
use std::time::Instant;

use serde_json::json;

use crate::command::{BINARY, fixture};
use crate::mock_hub::{COMMIT, head};
use crate::sources::*;

const LISTING: &str = "GET /api/";
const PAGE: &[u8] = b"<!DOCTYPE html><p>Sign in to the network</p>";

impl User {
    fn suffers(&self, request: &str, reply: impl Into<Vec<u8>>) {
        (self.hub.state().mishaps).push((request.into(), reply.into()));
    }

    fn asked_for(&self, name: &str) -> bool {
        (self.hub.requests().iter()).any(|request| request.path.ends_with(name))
    }
}

fn stderr_of(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stderr).unwrap()
}

#[test]
fn a_passing_fault_at_any_request_is_waited_out() {
    let status = |status, headers| head(status, headers, 0);
    let cases = [
        (LISTING, status("503 Unavailable", ""), 1),
        (LISTING, head("200 OK", "", 99), 1),
        ("HEAD", status("429 Too Many", "Retry-After: 2\r\n"), 3),
        (
            "HEAD",
            status("429 Too Many", "RateLimit: \"api\";r=0;t=1\r\n"),
            2,
        ),
        ("HEAD", Vec::new(), 1),
        (
            "GET /m.gguf",
            status("502 Bad Gateway", "Retry-After: 1\r\n"),
            2,
        ),
    ];
    std::thread::scope(|scope| {
        for (request, reply, seconds) in cases {
            scope.spawn(move || {
                let user = User::of(&[("m.gguf", &gguf(1))]);
                user.suffers(request, reply);
                let start = Instant::now();
                let output = user.command("org/repo").output().unwrap();
                let notices = String::from_utf8_lossy(&output.stderr);
                assert!(
                    notices.contains(&format!("again in {seconds} s")),
                    "{notices}"
                );
                assert!(start.elapsed().as_secs() >= seconds);
                assert_eq!(fs::read(printed_path(output)).unwrap(), gguf(1));
            });
        }
    });
}

#[test]
fn a_wait_of_hours_is_named_and_not_begun() {
    let user = User::of(&[("m.gguf", &gguf(1))]);
    user.suffers(LISTING, head("429 Too Many", "Retry-After: 7200\r\n", 0));
    assert_fails(&mut user.command("org/repo"), 10, "7200 s");
}

#[test]
fn without_a_checksum_a_short_body_or_a_web_page_is_not_kept() {
    let (template, config) = ([b'x'; PAGE.len()], format!("{{{:1$}}}", "", PAGE.len() - 2));
    let files: [(&str, &[u8]); 3] = [
        ("chat_template.jinja", &template),
        ("config.json", config.as_bytes()),
        ("model.gguf", &gguf(1)),
    ];
    let with_length = |body: &[u8]| [&head("200 OK", "", body.len()), body].concat();
    let without_length =
        |body: &[u8]| [b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", body].concat();
    let (short, long) = (&gguf(1)[..500], gguf(1).repeat(2));
    for (name, reply, code, cause) in [
        (
            "model.gguf",
            with_length(short),
            5,
            "500 bytes, expected 100004",
        ),
        ("model.gguf", with_length(PAGE), 5, "expected 100004"),
        ("model.gguf", without_length(short), 10, "after 500 bytes"),
        ("model.gguf", without_length(&long), 5, "expected 100004"),
        ("config.json", with_length(PAGE), 4, "web page"),
        ("chat_template.jinja", with_length(PAGE), 4, "web page"),
    ] {
        let user = User::of(&files);
        user.hub.state().has_no_etags = true;
        for _ in 0..9 {
            user.suffers(&format!("GET /org/repo/resolve/{COMMIT}/{name}"), &*reply);
        }
        assert_fails(&mut user.command("org/repo"), code, cause);
        user.hub.state().mishaps.clear();
        user.pull("org/repo");
        for (name, bytes) in files {
            assert!(
                fs::read(user.snapshot().join(name)).unwrap() == bytes,
                "{name}"
            );
        }
    }

    let user = User::of(&files);
    user.suffers("GET", without_length(short));
    let url = format!("{}/model.gguf", user.hub.storage);
    assert!(fs::read(user.pull(&url)).unwrap() == gguf(1));
}

/// A SOCKS5 proxy on loopback, and the ports that it is asked to reach there.
fn socks_proxy() -> (String, mpsc::Receiver<u16>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("socks5://{}", listener.local_addr().unwrap());
    let (sender, ports) = mpsc::channel();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut greeting, mut request) = ([0; 3], [0; 10]);
            client.read_exact(&mut greeting).unwrap();
            client.write_all(&[5, 0]).unwrap();
            client.read_exact(&mut request).unwrap();
            let port = u16::from_be_bytes([request[8], request[9]]);
            sender.send(port).unwrap();
            let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| io::copy(&mut &client, &mut &server));
                io::copy(&mut &server, &mut &client).ok();
            });
        }
    });
    (address, ports)
}

#[test]
fn a_socks_proxy_is_used_and_one_that_cannot_be_read_is_refused() {
    let user = User::of(&[("m.gguf", &gguf(1))]);
    for unusable in ["ftp://me:secret@127.0.0.1", "not a url"] {
        let mut command = user.command("org/repo");
        assert_fails(command.env("ALL_PROXY", unusable), 4, "ALL_PROXY");
        assert!(!stderr_of(&mut command).contains("secret"));
    }
    assert!(user.hub.requests().is_empty());

    let (proxy, ports) = socks_proxy();
    printed_path(
        user.command("org/repo")
            .env("ALL_PROXY", proxy)
            .output()
            .unwrap(),
    );
    assert_eq!(ports.try_iter().count(), user.hub.requests().len());
}

#[test]
fn a_password_in_a_url_is_sent_and_never_printed() {
    let user = User::of(&[("qwen3.gguf", &fs::read(fixture("qwen3.gguf")).unwrap())]);
    let with = |password: &str, url: &str| url.replace("//", &format!("//me:{password}@"));
    for password in ["secret", "secret secret"] {
        let endpoint = with(password, &user.hub.endpoint);
        let message = stderr_of(user.command("org/absent").env("HF_ENDPOINT", endpoint));
        assert!(
            message.contains("127.0.0.1") && !message.contains("secret"),
            "{message}"
        );
    }
    assert!(user.hub.requests()[0].headers["authorization"].starts_with("Basic "));

    let url = with("secret", &user.hub.storage) + "/qwen3.gguf";
    for flags in [&["--dry-run"][..], &["--offline"], &["-n", "1", "-v"]] {
        let mut run = Command::new(BINARY);
        run.env_clear().env("HF_HOME", user.home.path());
        run.args(["run", &url, "Hi", "--no-gpu", "--json"])
            .args(flags);
        let output = run.output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            printed.contains("qwen3.gguf") && !printed.contains("secret"),
            "{printed}"
        );
    }
}

#[test]
fn settings_that_cannot_be_run_are_refused_before_the_weights_are_fetched() {
    let config = fs::read_to_string(fixture("llama-awq/config.json")).unwrap();
    for (config, cause) in [
        (
            json!({"model_type": "mamba"}).to_string(),
            "unknown architecture \"mamba\"",
        ),
        (config.replace("\"gemm\"", "\"gemv\""), "gemv"),
    ] {
        let user = User::of(&[
            ("config.json", config.as_bytes()),
            ("model.safetensors", SAFETENSORS),
        ]);
        for name in [
            "org/repo".into(),
            format!("{}/model.safetensors", user.hub.storage),
        ] {
            assert_fails(&mut user.command(&name), 4, cause);
            assert!(!user.asked_for("model.safetensors"));
        }
    }
}

#[test]
fn a_gguf_that_cannot_be_run_is_refused_by_its_header() {
    let model = fs::read(fixture("qwen3.gguf")).unwrap();
    let after = |text: &str| memchr::memmem::find(&model, text.as_bytes()).unwrap() + text.len();
    // Past a string's type and length; past a matrix's rank and sizes.
    let architecture = after("general.architecture") + 12;
    let weight_type = after("token_embd.weight") + 20;
    for (place, patch, cause) in [
        (
            architecture,
            &b"mamba"[..],
            "unknown architecture \"mamba\"",
        ),
        (weight_type, &[16], "IQ2_XXS"),
    ] {
        let mut file = model.clone();
        file[place..][..patch.len()].copy_from_slice(patch);
        let user = User::of(&[("m.gguf", &file)]);
        // The refusal cannot have waited for the end of the file.
        user.hub.state().cut_at = Some(file.len() / 2);
        for name in ["org/repo".into(), format!("{}/m.gguf", user.hub.storage)] {
            assert_fails(&mut user.command(&name), 4, cause);
        }
        assert!(names_in(&user.repository().join("blobs")).is_empty());
    }
}

#[test]
fn a_stale_index_gives_way_to_a_whole_set_of_shards() {
    let shard = |number, count| format!("model-{number:05}-of-{count:05}.safetensors");
    let index = json!({"weight_map": {"a": shard(1, 5), "b": shard(5, 5)}}).to_string();
    let user = User::of(&[
        ("model.safetensors.index.json", index.as_bytes()),
        (&shard(1, 2), SAFETENSORS),
        (&shard(2, 2), SAFETENSORS),
    ]);
    let folder = user.pull("org/repo");
    for path in [folder.clone(), folder.join(shard(2, 2))] {
        let path = path.to_str().unwrap();
        assert!(user.command(path).output().unwrap().status.success());
    }
    assert!((1..=2).all(|number| folder.join(shard(number, 2)).is_file()));

    // With one of its own shards there, the index is right and the other set is another model.
    let mut command = user.command(folder.to_str().unwrap());
    fs::write(folder.join(shard(1, 5)), SAFETENSORS).unwrap();
    assert_fails(&mut command, 3, &shard(5, 5));
    for name in [shard(1, 5), shard(2, 2)] {
        fs::remove_file(folder.join(name)).unwrap();
    }
    assert_fails(&mut command, 3, &shard(1, 5));
}

#[test]
fn a_cache_without_links_holds_each_file_once() {
    let user = User::of(&[
        ("a.gguf", &gguf(1)),
        ("b.gguf", &gguf(2)),
        ("c.gguf", &gguf(2)),
    ]);
    let start = |name: &str| {
        let mut command = user.command(&format!("hf://org/repo/{name}"));
        command.env("HF_HUB_DISABLE_SYMLINKS", "1").spawn().unwrap()
    };
    for child in ["a.gguf"; 4].map(start) {
        let path = printed_path(child.wait_with_output().unwrap());
        assert!(!path.is_symlink() && fs::read(path).unwrap() == gguf(1));
    }
    assert_eq!(
        user.hub
            .requests()
            .iter()
            .filter(|it| it.to_storage)
            .count(),
        1
    );
    assert!(names_in(&user.repository().join("blobs")).is_empty());

    let linked = user.pull("hf://org/repo/b.gguf");
    let copied = printed_path(start("c.gguf").wait_with_output().unwrap());
    assert!(
        [linked, copied]
            .iter()
            .all(|path| fs::read(path).unwrap() == gguf(2))
    );
}

#[test]
fn a_template_that_another_tool_left_out_is_fetched_from_the_same_commit() {
    let cached: [(&str, &[u8]); 4] = [
        ("config.json", b"{}"),
        ("model.safetensors", SAFETENSORS),
        ("tokenizer.json", b"{}"),
        ("tokenizer_config.json", b"{}"),
    ];
    for has_template in [true, false] {
        let template = [("chat_template.jinja", &b"{{ messages }}"[..])];
        let user = User::of(&[&cached, &template[..has_template.into()]].concat());
        user.hub.state().commit = "f".repeat(40);
        fs::create_dir_all(user.snapshot()).unwrap();
        fs::create_dir_all(user.repository().join("refs")).unwrap();
        fs::write(user.repository().join("refs/main"), COMMIT).unwrap();
        for (name, bytes) in cached {
            fs::write(user.snapshot().join(name), bytes).unwrap();
        }

        // A hub that hangs up is asked once, and the cached files serve.
        user.suffers("HEAD", "");
        assert_eq!(user.pull("org/repo"), user.snapshot());
        assert_eq!(user.hub.requests().len(), 1);

        assert_eq!(user.pull("org/repo"), user.snapshot());
        assert_eq!(user.snapshot().join(template[0].0).is_file(), has_template);
        assert!(!user.asked_for("model.safetensors"));
        user.pull("org/repo");
        assert!(user.hub.requests().is_empty());
    }
}
