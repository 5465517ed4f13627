import { useChat } from "@ai-sdk/react";
import { connect, type Summary } from "agentfold";
import { DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses, type UIMessage } from "ai";
import { useEffect, useState, type FormEvent } from "react";
import { createRoot } from "react-dom/client";

type Message = UIMessage<{ agentfold?: { status: string } }>;

const login = await fetch(`/login${location.search || "?user=guest"}`);
const { user, gateway, token }: Record<string, string> = await login.json();
const headers = { Authorization: `Bearer ${token}` };
const client = connect({ url: gateway, token });
const transport = new DefaultChatTransport<Message>({ api: `${gateway}/v1/chat`, headers });

const newId = () => `${user}.${crypto.randomUUID()}`;
const open = (id: string) => void (location.hash = id);
if (!location.hash) history.replaceState(null, "", `#${newId()}`);

function App() {
  const [id, setId] = useState(location.hash.slice(1));
  const [chats, setChats] = useState<readonly Summary[]>([]);
  const [loaded, setLoaded] = useState<{ id: string; messages: Message[] }>();
  const [error, setError] = useState("");
  const attempt = (work: Promise<unknown>) => void work.then(() => setError(""), (cause) => setError(String(cause)));

  useEffect(() => {
    onhashchange = () => setId(location.hash.slice(1));
    const list = client.watchSessions();
    list.subscribe(() => setChats(list.page?.sessions ?? []));
    return () => list.close();
  }, []);
  useEffect(() => {
    const load = async () => {
      const response = await fetch(`${gateway}/v1/chat/${encodeURIComponent(id)}/messages`, { headers });
      const body = await response.json();
      if (!response.ok) throw new Error(body.error.message);
      if (id === location.hash.slice(1)) setLoaded({ id, messages: body });
    };
    attempt(load());
  }, [id]);

  const rename = () => {
    const title = prompt("Name this chat");
    if (title) attempt(client.editSession(id, { title }));
  };
  const fork = (target: string) => attempt(client.fork(id, target).then(() => open(target)));
  const remove = () => confirm("Delete this chat?") && attempt(client.deleteSession(id).then(() => open(newId())));
  const current = chats.find((chat) => chat.sessionId === id);
  return (
    <>
      <nav>
        <button onClick={() => open(newId())}>New chat</button>
        {chats.map((chat) => (
          <a key={chat.sessionId} href={`#${chat.sessionId}`} aria-current={chat === current}>{chat.title || "Untitled"}</a>
        ))}
      </nav>
      <main>
        <header>
          <h1>{current?.title || "New chat"}</h1>
          <button disabled={!current} onClick={rename}>Rename</button>
          <button disabled={!current} onClick={() => fork(newId())}>Fork</button>
          <button disabled={!current} onClick={remove}>Delete</button>
        </header>
        {error && <p role="alert">{error}</p>}
        {loaded?.id === id && <Chat key={id} id={id} history={loaded.messages} />}
      </main>
    </>
  );
}

function Chat({ id, history }: { id: string; history: Message[] }) {
  const chat = useChat<Message>({
    id,
    messages: history,
    resume: history.length > 0,
    transport,
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  });
  const busy = chat.status === "submitted" || chat.status === "streaming";
  // The response ends by itself once the turn has. If there is no turn to cancel yet, only the request is stopped.
  const stop = async () => {
    const response = await fetch(`${gateway}/v1/sessions/${encodeURIComponent(id)}/inbox`, { method: "POST", headers, body: '{"kind": "cancel"}' });
    if (!response.ok) await chat.stop();
  };
  const send = (event: FormEvent<HTMLFormElement>) => {
    event.preventDefault();
    const form = event.currentTarget;
    const files = new DataTransfer(); // resetting the form would empty its own list
    for (const file of form.attachment.files) files.items.add(file);
    if (form.message.value || files.files.length > 0) void chat.sendMessage({ text: form.message.value, files: files.files });
    form.reset();
  };
  const edit = ({ id: messageId, parts }: Message) => {
    const text = prompt("Edit your message", parts.find((part) => part.type === "text")?.text);
    if (text) void chat.sendMessage({ messageId, text, files: parts.filter((part) => part.type === "file") });
  };
  const show = (part: Message["parts"][number], key: number) => {
    if (part.type === "text") return <p key={key}>{part.text}</p>;
    if (part.type === "file") return <img key={key} src={part.url} alt={part.filename} />;
    if (part.type !== "dynamic-tool") return null;
    return (
      <p key={key} className="tool">
        <code>{part.toolName} {JSON.stringify(part.input)}</code>
        {part.state === "approval-requested" &&
          [true, false].map((approved) => (
            <button key={String(approved)} onClick={() => chat.addToolApprovalResponse({ id: part.approval.id, approved })}>
              {approved ? "Allow" : "Deny"}
            </button>
          ))}
      </p>
    );
  };
  return (
    <>
      <section role="log" aria-busy={busy}>
        <div>
          {chat.messages.map((message) => (
            <article key={message.id} className={message.role}>
              {message.parts.map(show)}
              <footer>
                {message.metadata?.agentfold?.status}
                {message.role === "user" ? (
                  <button disabled={busy} onClick={() => edit(message)}>Edit</button>
                ) : (
                  <button disabled={busy} onClick={() => chat.regenerate({ messageId: message.id })}>Regenerate</button>
                )}
              </footer>
            </article>
          ))}
        </div>
      </section>
      {chat.error && <p role="alert">{chat.error.message} <button onClick={() => chat.regenerate()}>Try again</button></p>}
      <form onSubmit={send}>
        <input name="message" aria-label="Message" placeholder='Try "tell a story" or "mail hello"' autoComplete="off" autoFocus />
        <input name="attachment" aria-label="Image" type="file" accept="image/*" multiple />
        <button disabled={busy}>Send</button>
        <button type="button" disabled={!busy} onClick={stop}>Stop</button>
      </form>
    </>
  );
}

createRoot(document.querySelector("#app")!).render(<App />);
