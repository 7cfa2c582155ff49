//! The control protocol: one JSON object in, one JSON object out.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

/// Answers each command in turn, until standard input closes.
pub async fn serve<Command: DeserializeOwned>(
    mut handle: impl AsyncFnMut(Command) -> Result<Value>,
) -> Result<()> {
    let mut input = BufReader::new(stdin()).lines();
    while let Some(line) = input.next_line().await? {
        print(match serde_json::from_str(&line) {
            Ok(command) => handle(command).await,
            Err(error) => Err(error.into()),
        });
    }
    Ok(())
}

pub fn print(outcome: Result<Value>) {
    match outcome {
        Ok(answer) => println!("{answer}"),
        Err(error) => println!("{}", json!({"error": format!("{error:#}")})),
    }
}
