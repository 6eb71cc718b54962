/** The dashboard as one page, and the Content-Security-Policy that lets only its own script run. The build makes it. */
declare module '#dashboard' {
  export const page: string
  export const policy: string
}
