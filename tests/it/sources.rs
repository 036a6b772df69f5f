//! `tenon pull` against a mock hub, plain URLs and an Ollama store.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use rand::prelude::*;
use serde_json::json;

use crate::mock_hub::{COMMIT, MockHub, sha256};

pub const SAFETENSORS: &[u8] = b"\x02\0\0\0\0\0\0\0{}";

pub fn gguf(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; 100_000];
    StdRng::seed_from_u64(seed).fill(&mut bytes[..]);
    [b"GGUF", &bytes[..]].concat()
}

pub struct User {
    pub home: tempfile::TempDir,
    pub hub: MockHub,
}

impl User {
    pub fn of(files: &[(&str, &[u8])]) -> Self {
        Self {
            home: tempfile::tempdir().unwrap(),
            hub: MockHub::serving(files),
        }
    }

    pub fn command(&self, model: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tenon"));
        command
            .env_clear()
            .env("HF_HOME", self.home.path())
            .env("HF_ENDPOINT", &self.hub.endpoint);
        command
            .args(["pull", model])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn pull(&self, model: &str) -> PathBuf {
        printed_path(self.command(model).output().unwrap())
    }

    pub fn repository(&self) -> PathBuf {
        self.home.path().join("hub/models--org--repo")
    }

    pub fn snapshot(&self) -> PathBuf {
        self.repository().join("snapshots").join(COMMIT)
    }
}

pub fn printed_path(output: Output) -> PathBuf {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

#[track_caller]
pub fn assert_fails(command: &mut Command, code: i32, cause: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(code) && message.contains(cause),
        "{}: {message}",
        output.status
    );
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn a_repository_gives_only_the_needed_files_and_then_needs_no_network() {
    let index = json!({"weight_map": {"a": "m-1-of-2.safetensors", "b": "m-2-of-2.safetensors"}})
        .to_string();
    let needed: [(&str, &[u8]); 5] = [
        ("config.json", b"{}"),
        ("m-1-of-2.safetensors", SAFETENSORS),
        ("m-2-of-2.safetensors", SAFETENSORS),
        ("model.safetensors.index.json", index.as_bytes()),
        ("tokenizer.json", b"{ }"),
    ];
    for has_no_listing in [false, true] {
        let user = User::of(
            &[
                &needed[..],
                &[("pytorch_model.bin", b"PK"), ("onnx/config.json", b"{}")],
            ]
            .concat(),
        );
        user.hub.state().has_no_listing = has_no_listing;
        assert_eq!(user.pull("org/repo"), user.snapshot());
        assert_eq!(names_in(&user.snapshot()), needed.map(|(name, _)| name));
        assert_eq!(
            fs::read_to_string(user.repository().join("refs/main")).unwrap(),
            COMMIT
        );
        assert!(
            user.repository()
                .join("blobs")
                .join(sha256(SAFETENSORS))
                .is_file()
        );
        user.hub.requests();
        for name in [
            "org/repo".into(),
            "hf://org/repo".into(),
            format!("org/repo@{COMMIT}"),
            format!("{}/org/repo", user.hub.endpoint),
        ] {
            assert_eq!(user.pull(&name), user.snapshot());
        }
        assert!(user.hub.requests().is_empty());
    }
}

#[test]
fn a_name_means_the_same_file_whatever_else_is_cached() {
    let splits = ["m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"];
    let user = User::of(&[
        ("m-Q4_K_M.gguf", &gguf(1)),
        (splits[0], &gguf(2)),
        (splits[1], &gguf(3)),
    ]);
    assert_eq!(
        user.pull("org/repo@v1:q8_0"),
        user.snapshot().join(splits[0])
    );
    assert_eq!(names_in(&user.snapshot()), splits);
    assert_eq!(
        user.pull("org/repo@v1"),
        user.snapshot().join("m-Q4_K_M.gguf")
    );
    assert_eq!(
        fs::read(user.pull("hf://org/repo/m-Q4_K_M.gguf")).unwrap(),
        gguf(1)
    );
    assert_fails(&mut user.command("org/repo:Q2_K"), 11, "m-Q4_K_M.gguf");
    assert_fails(&mut user.command("hf://org/repo/other.gguf"), 11, "404");
    assert_fails(&mut user.command("org/absent"), 11, "404");
}

#[test]
fn another_tools_cache_is_used_and_offline_asks_nobody() {
    let user = User::of(&[("m.gguf", &gguf(1))]);
    assert_fails(
        user.command("org/repo").env("HF_HUB_OFFLINE", "Yes"),
        5,
        "tenon pull",
    );
    assert_fails(
        user.command("org/repo").arg("--offline"),
        5,
        "not in the cache",
    );
    fs::create_dir_all(user.snapshot()).unwrap();
    fs::create_dir_all(user.repository().join("refs")).unwrap();
    fs::write(user.repository().join("refs/main"), COMMIT).unwrap();
    fs::write(user.snapshot().join("m.gguf"), gguf(1)).unwrap();
    let mut command = user.command("org/repo");
    command
        .env("HF_HOME", user.home.path().join("unused"))
        .env("HF_HUB_CACHE", user.home.path().join("hub"));
    assert_eq!(
        printed_path(command.output().unwrap()),
        user.snapshot().join("m.gguf")
    );
    assert!(user.hub.requests().is_empty());
}

#[test]
fn a_download_cut_at_a_random_byte_resumes_to_the_right_checksum() {
    let model = gguf(1);
    let check = |round: u64| {
        let cut = StdRng::seed_from_u64(round).random_range(1..model.len());
        let user = User::of(&[("m.gguf", &model)]);
        user.hub.state().cut_at = Some(cut);
        assert_fails(&mut user.command("org/repo"), 10, "resume");
        assert_fails(
            user.command("org/repo").arg("--offline"),
            5,
            "not in the cache",
        );
        user.hub.requests();
        user.hub.state().cut_at = None;
        user.hub.state().ignores_ranges = round % 4 == 3;
        assert_eq!(
            sha256(&fs::read(user.pull("org/repo")).unwrap()),
            sha256(&model)
        );
        let ranges: Vec<_> = user
            .hub
            .requests()
            .into_iter()
            .filter(|request| request.to_storage)
            .map(|request| request.headers["range"].clone())
            .collect();
        assert_eq!(ranges, [format!("bytes={cut}-")]);
    };
    std::thread::scope(|scope| (0..8).for_each(|round| _ = scope.spawn(move || check(round))));
}

#[test]
fn a_wrong_checksum_never_becomes_a_cached_model() {
    let user = User::of(&[("m.gguf", &gguf(1))]);
    user.hub.state().corrupt = true;
    assert_fails(&mut user.command("org/repo"), 5, &sha256(&gguf(1)));
    assert!(names_in(&user.repository().join("blobs")).is_empty() && !user.snapshot().exists());
    user.hub.state().corrupt = false;
    assert_eq!(fs::read(user.pull("org/repo")).unwrap(), gguf(1));
}

#[test]
fn a_damaged_partial_file_is_fetched_again() {
    for length in [500, 200_000] {
        let user = User::of(&[("m.gguf", &gguf(1))]);
        let blobs = user.repository().join("blobs");
        fs::create_dir_all(&blobs).unwrap();
        fs::write(
            blobs.join(sha256(&gguf(1)) + ".incomplete"),
            vec![0; length],
        )
        .unwrap();
        assert_eq!(fs::read(user.pull("org/repo")).unwrap(), gguf(1));
    }
}

#[test]
fn processes_that_pull_together_download_once() {
    let user = User::of(&[("m.gguf", &gguf(1))]);
    for child in [(); 4].map(|()| user.command("org/repo").spawn().unwrap()) {
        assert_eq!(
            fs::read(printed_path(child.wait_with_output().unwrap())).unwrap(),
            gguf(1)
        );
    }
    assert_eq!(
        user.hub
            .requests()
            .iter()
            .filter(|request| request.to_storage)
            .count(),
        1
    );
}

#[test]
fn the_token_goes_to_the_hub_and_to_no_other_host() {
    let user = User::of(&[("a.gguf", &gguf(1)), ("b.gguf", &gguf(2))]);
    fs::write(user.home.path().join("token"), "saved\n").unwrap();
    for (model, variable, expected) in [
        ("hf://org/repo/a.gguf".into(), "", "Bearer saved"),
        ("hf://org/repo/b.gguf".into(), "given", "Bearer given"),
        (format!("{}/a.gguf", user.hub.storage), "given", ""),
    ] {
        printed_path(
            user.command(&model)
                .env("HF_TOKEN", variable)
                .output()
                .unwrap(),
        );
        let requests = user.hub.requests();
        assert!(requests.iter().any(|request| request.to_storage));
        for request in requests {
            let sent = request.headers.get("authorization").map(String::as_str);
            assert_eq!(
                sent,
                (!request.to_storage).then_some(expected),
                "{request:?}"
            );
        }
    }
}

#[test]
fn a_proxy_is_used_unless_the_host_is_exempt() {
    let user = User::of(&[("m.gguf", &gguf(1))]);
    let proxy = MockHub::serving(&[]);
    let mut command = user.command("org/repo");
    assert!(
        !command
            .env("http_proxy", &proxy.storage)
            .output()
            .unwrap()
            .status
            .success()
    );
    assert!(!proxy.requests().is_empty() && user.hub.requests().is_empty());
    printed_path(command.env("no_proxy", "127.0.0.1").output().unwrap());
    assert!(proxy.requests().is_empty());
}

#[test]
fn no_name_from_a_server_leads_outside_the_cache() {
    let listed = User::of(&[("../../../../escaped.gguf", &gguf(1))]);
    assert_fails(&mut listed.command("org/repo"), 3, "holds no model");

    let index = json!({"weight_map": {"a": "../../../../escaped.safetensors"}}).to_string();
    let indexed = User::of(&[
        ("model.safetensors.index.json", index.as_bytes()),
        ("../../../../escaped.safetensors", SAFETENSORS),
    ]);
    assert_fails(&mut indexed.command("org/repo"), 4, "outside");

    let committed = User::of(&[("m.gguf", &gguf(1))]);
    committed.hub.state().commit = "../../../escaped".into();
    assert_fails(&mut committed.command("org/repo"), 10, "not a commit");

    for user in [listed, indexed, committed] {
        assert!(names_in(user.home.path()).iter().all(|name| name == "hub"));
    }
}

#[test]
fn a_url_resumes_only_while_the_file_is_the_same() {
    for replacement in [gguf(1), gguf(2)] {
        let user = User::of(&[("m.gguf", &gguf(1))]);
        let url = format!("{}/m.gguf", user.hub.storage);
        user.hub.state().cut_at = Some(777);
        assert_fails(&mut user.command(&url), 10, "after 777 bytes");
        user.hub.state().cut_at = None;
        user.hub
            .state()
            .files
            .insert("m.gguf".into(), replacement.clone());
        user.hub.requests();
        assert_eq!(fs::read(user.pull(&url)).unwrap(), replacement);
        assert_eq!(user.hub.requests()[0].headers["range"], "bytes=777-");
        user.pull(&url);
        assert!(user.hub.requests().is_empty());
    }
}

#[test]
fn a_url_brings_its_companions_and_a_web_page_is_not_kept() {
    let user = User::of(&[
        ("model.safetensors", SAFETENSORS),
        ("config.json", b"{}"),
        ("m.gguf", b"<html>"),
    ]);
    let weights = user.pull(&format!("{}/model.safetensors", user.hub.storage));
    assert_eq!(
        names_in(weights.parent().unwrap()),
        ["config.json", "model.safetensors"]
    );
    let url = format!("{}/m.gguf", user.hub.storage);
    assert_fails(&mut user.command(&url), 4, "web page");
    let pointer = b"version https://git-lfs.github.com/spec/v1".to_vec();
    user.hub.state().files.insert("m.gguf".into(), pointer);
    assert_fails(&mut user.command(&url), 4, "the link that downloads");
    user.hub.state().files.insert("m.gguf".into(), gguf(1));
    assert_eq!(fs::read(user.pull(&url)).unwrap(), gguf(1));
}

#[test]
fn ollamas_store_is_read_in_place() {
    let user = User::of(&[]);
    let store = user.home.path();
    let digest = sha256(&gguf(1));
    let blob = store.join(format!("blobs/sha256-{digest}"));
    let manifests = store.join("manifests/registry.ollama.ai/library/tiny");
    fs::create_dir_all(&manifests).unwrap();
    fs::create_dir_all(store.join("blobs")).unwrap();
    fs::write(&blob, gguf(1)).unwrap();
    for (tag, digest) in [("latest", digest.as_str()), ("bad", "/../../elsewhere")] {
        let layer = json!({"mediaType": "application/vnd.ollama.image.model", "digest": format!("sha256:{digest}")});
        fs::write(manifests.join(tag), json!({"layers": [layer]}).to_string()).unwrap();
    }
    assert_eq!(
        printed_path(
            user.command("ollama://tiny")
                .env("OLLAMA_MODELS", store)
                .output()
                .unwrap()
        ),
        blob
    );
    fs::copy(crate::command::MODEL, &blob).unwrap();
    let report = crate::command::tenon(&["run", blob.to_str().unwrap(), "a", "-n=1", "--json"]);
    assert_eq!(report.json()["model_digest"], digest);
    assert_fails(
        user.command("ollama://tiny:bad")
            .env("OLLAMA_MODELS", store),
        4,
        "names no local GGUF",
    );
    assert_fails(
        user.command("ollama://tiny:7b").env("OLLAMA_MODELS", store),
        3,
        "ollama pull tiny:7b",
    );
}

#[test]
fn a_name_of_ollamas_without_its_scheme_is_told_the_scheme() {
    let user = User::of(&[]);
    for name in ["qwen3:4b", "llama3.2"] {
        assert_fails(&mut user.command(name), 3, &format!("ollama://{name}"));
    }
    let output = user.command("m.gguf").output().unwrap();
    assert!(!String::from_utf8_lossy(&output.stderr).contains("ollama"));
}
